package hostnames

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// everythingIsLocal is a resolver for which each name has the address of this machine, and nothing else.
func everythingIsLocal(t *testing.T) *net.Resolver {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
			answer := new(dns.Msg).SetReply(question)
			answer.Authoritative = true
			if q := question.Question[0]; q.Qtype == dns.TypeA {
				record, _ := dns.NewRR(q.Name + " A 127.0.0.1")
				answer.Answer = []dns.RR{record}
			}
			_ = w.WriteMsg(answer)
		}))
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
}

func TestANamesOwnServerProvesItUnlessAnotherZoneServesIt(t *testing.T) {
	c := catalogtest.New(t)
	add := func(zoneName string) (h *catalog.Hostname) {
		c.Edit(func(tx *catalog.Tx) error {
			zone, err := tx.ClaimZone(tx.FirstAccount(), zoneName)
			if err == nil {
				h, err = tx.AddHostname(zone.ID, "ann.test", catalog.HostnameSettings{})
			}
			return err
		})
		return h
	}
	first := add("first.test")
	second := add("second.test")
	var shown sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proof, _ := shown.Load(r.Host + r.URL.Path)
		fmt.Fprintln(w, proof)
	}))
	defer server.Close()
	origins := origin.New(nil)
	defer origins.Close()
	finder := Finder{Resolver: everythingIsLocal(t), Fetch: func(ctx context.Context, to origin.Server, req *relay.Request) (*relay.Response, error) {
		if to.Trusted {
			t.Error("the proof may be fetched from a private address")
		}
		return origins.Do(ctx, origin.Server{URL: server.URL, Trusted: true}, req)
	}}
	expect := func(h *catalog.Hostname, isProved bool) {
		t.Helper()
		if problem := finder.Look(t.Context(), c.Snapshot(), h); strings.Contains(problem, "no CNAME") == isProved {
			t.Errorf("the problem is %q", problem)
		}
	}
	expect(first, false)
	for _, h := range []*catalog.Hostname{first, second} {
		shown.Store("ann.test"+h.ProofPath(), h.Proof().Value)
		expect(h, true)
	}
	if err := c.RecordFindings(t.Context(), []catalog.Finding{{Hostname: first}}); err != nil {
		t.Fatal(err)
	}
	expect(second, false)
}
