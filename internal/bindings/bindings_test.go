package bindings

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

func sealGrant(c *catalogtest.Catalog, issuer catalog.WorkerKey, to string) *grant {
	block, _ := aes.NewCipher(c.GrantKey(issuer))
	box, _ := cipher.NewGCMWithRandomNonce(block)
	return &grant{Issuer: issuer, Sealed: hex.EncodeToString(box.Seal(nil, nil, []byte(to), nil))}
}

func TestAGrantLeadsOnlyWhereItsIssuerCouldCall(t *testing.T) {
	c := catalogtest.New(t)
	issuer := c.Deploy("issuer", "Room").Worker
	calls := &Calls{Catalog: c.Catalog}
	holder := invocation.NewCaller(&catalog.Manifest{Worker: c.KeyOf("holder")}, catalog.Ref{})
	const api = `{"exported": "Api", "props": {"role": "reader"}}`
	stolen := sealGrant(c, issuer, api)
	stolen.Issuer = c.KeyOf("another")
	for name, test := range map[string]struct {
		grant *grant
		want  string
	}{
		"an entrypoint":           {sealGrant(c, issuer, api), `issuer Api {"role": "reader"}`},
		"a class":                 {sealGrant(c, issuer, `{"binding": "`+catalog.ClassBinding("Room")+`"}`), "Room"},
		"a binding that it lacks": {sealGrant(c, issuer, `{"binding": "SECRET"}`), "no such service or class"},
		"under another name":      {stolen, "does not come from a Worker of this account"},
		"from another account":    {sealGrant(c, "other/issuer", api), "does not come from a Worker of this account"},
		"with no seal":            {&grant{Issuer: issuer}, "does not come from a Worker of this account"},
	} {
		// What the holder says beside the grant must count for nothing.
		b, err := calls.bindingOf(t.Context(), holder, &destination{Grant: test.grant, Exported: "Admin", Props: []byte(`{"role": "admin"}`)})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s%s %s %s", b.Target.ID, b.Target.Service, b.Target.Entrypoint, b.Target.Props)
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOptionsThatCannotBeFollowedAreRefusedByName(t *testing.T) {
	for cf, want := range map[string]string{
		`{"image": {}}`:                        "cf.image",
		`{"cacheEverything": "yes"}`:           "cf.cacheEverything cannot be a string",
		`{"cacheTtl": "soon"}`:                 "numbers of seconds",
		`{"cacheTtlByStatus": {"299-200": 1}}`: `"299-200"`,
		`{"resolveOverride": "a b"}`:           "cf.resolveOverride",
		strings.Repeat(" ", maxCF+1):           "the limit is",
	} {
		if _, err := parseFetchOptions(http.Header{workerd.CFHeader: {cf}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want %q", cf, err, want)
		}
	}
}

func FuzzFetchOptions(f *testing.F) {
	f.Add(`{"cacheTtl": 1e99, "cacheTtlByStatus": {"200-299": 1.5, "404": -7}}`)
	f.Fuzz(func(t *testing.T, cf string) {
		options, err := parseFetchOptions(http.Header{workerd.CFHeader: {cf}})
		if err == nil && options.TTL != nil && (*options.TTL < -1 || *options.TTL > math.MaxInt32) {
			t.Errorf("the lifetime is %d", *options.TTL)
		}
		for _, rule := range options.TTLByStatus {
			if rule.First > rule.Last || rule.TTL < -1 {
				t.Errorf("got %+v", rule)
			}
		}
	})
}

func TestASocketsAddressNamesItsInvocation(t *testing.T) {
	for address, want := range map[string]socket{
		"hearth_tls_handle_1_nmy_db.example:5432": {"tls", "handle", "1", "my_db.example", "5432"},
		"hearth_off_handle_2_62001_db8__1:80":     {"off", "handle", "2", "2001:db8::1", "80"},
		"hearth_off_handle_2_:80":                 {handle: invocation.NoHandle, host: "hearth_off_handle_2_", port: "80"},
		"example.com:443":                         {handle: invocation.NoHandle, host: "example.com", port: "443"},
	} {
		if got := parseSocket(address); got != want {
			t.Errorf("%s: got %+v", address, got)
		}
	}
}
