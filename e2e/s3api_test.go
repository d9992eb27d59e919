package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// withBucket returns a node whose S3 API is at its address, which needs no name to be looked up.
func withBucket(c *testbed.Cluster) *testbed.Node {
	n := c.Grow(1, "--r2-host", "127.0.0.1").Nodes[0]
	c.DeployStores()
	return n
}

func randomFile(t *testing.T, size int64) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "large.bin"))
	must(t, err)
	defer file.Close()
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	must(t, err)
	return file.Name()
}

func TestRcloneCopiesListsAndChecks(t *testing.T) {
	t.Parallel()
	n := withBucket(testbed.NewCluster(t).On(testbed.StartS3(t)))
	key := testbed.AccessKey(t, n.API)
	rclone := func(args ...string) string {
		t.Helper()
		cmd := exec.Command("rclone", append(args, "--config", "", "--transfers", "16", "--retries", "1", "--low-level-retries", "1",
			"--s3-upload-cutoff", "10M", "--s3-copy-cutoff", "10M")...)
		cmd.Env = []string{"RCLONE_CONFIG_R2_TYPE=s3", "RCLONE_CONFIG_R2_PROVIDER=Cloudflare", "RCLONE_CONFIG_R2_ENDPOINT=http://" + n.Listen,
			"RCLONE_CONFIG_R2_ACCESS_KEY_ID=" + key.AccessKeyID, "RCLONE_CONFIG_R2_SECRET_ACCESS_KEY=" + key.SecretAccessKey}
		said, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("rclone %s: %v: %.2000s", args, err, said)
		}
		return string(said)
	}
	dir := filepath.Dir(randomFile(t, pick[int64](12<<20, 2<<30)))
	small := pick(50, 10000)
	for i := range small {
		testbed.WriteFiles(t, dir, fmt.Sprintf("%d/é +%%&%d.txt", i%7, i), fmt.Sprint(i))
	}
	rclone("copy", dir, "r2:loads")
	matching := fmt.Sprint(" ", small+1, " matching files")
	contains(t, rclone("check", dir, "r2:loads"), matching)
	contains(t, rclone("check", "--download", dir, "r2:loads"), matching)
	equal(t, "lines in a listing", strings.Count(rclone("lsf", "-R", "--files-only", "r2:loads"), "\n"), small+1)
	n.Expect("stores/download?key="+url.QueryEscape("3/é +%&10.txt"), "10")

	rclone("copyto", "r2:loads/large.bin", "r2:new-bucket/large.bin")
	contains(t, rclone("check", "--download", "--one-way", "r2:new-bucket", dir), " 1 matching files")
	rclone("purge", "r2:new-bucket")
	equal(t, "buckets", rclone("lsf", "r2:"), "loads/\n")

	// These are too long for a key of the S3 server that is the store.
	for _, key := range []string{strings.Repeat("鍵", 110), strings.Repeat("鍵", 341) + "k"} {
		contains(t, n.Do(http.MethodPut, "stores/upload?key="+url.QueryEscape(key), strings.NewReader("long")), `200 "4"`)
		n.Expect("stores/download?key="+url.QueryEscape(key), "long")
		equal(t, "by rclone", rclone("cat", "r2:loads/"+key), "long")
		contains(t, rclone("lsf", "r2:loads"), key+"\n")
	}
}

func TestTheAWSSDKForJavaScript(t *testing.T) {
	t.Parallel()
	n := withBucket(testbed.NewCluster(t))
	key := testbed.AccessKey(t, n.API)
	node := exec.Command("node", "--test", "--test-reporter=tap", "s3.test.js")
	node.Dir = testbed.Root("e2e", "testdata", "clients")
	node.Env = []string{
		"ENDPOINT=http://" + n.Listen, "KEY_ID=" + key.AccessKeyID, "SECRET=" + key.SecretAccessKey,
		fmt.Sprint("SMALL=", pick(60, 10000)), "LARGE=" + randomFile(t, pick[int64](12<<20, 2<<30)),
	}
	said, _ := node.CombinedOutput()
	contains(t, string(said), "# pass 7\n", "# fail 0\n")
}

func presign(t *testing.T, key aws.Credentials, method, address string, at time.Time) string {
	req, err := http.NewRequest(method, address+"?X-Amz-Expires=60", nil)
	must(t, err)
	signed, _, err := v4.NewSigner().PresignHTTP(t.Context(), key, req, "UNSIGNED-PAYLOAD", "s3", "auto", at)
	must(t, err)
	return signed
}

func TestPresignedURLs(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	hearth := testbed.CLI(t, n.API)
	key := testbed.AccessKey(t, n.API)
	_, port, _ := net.SplitHostPort(n.Listen)
	address := fmt.Sprintf("http://%s.r2.localhost:%s/loads/photo", n.API.Account, port)
	put := func(signed string, headers ...string) testbed.Reply {
		return n.Do(http.MethodPut, strings.TrimPrefix(signed, "http://"), strings.NewReader("forged"), headers...)
	}

	page := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer page.Close()
	tab := browser(t)
	navigate(t, tab, page.URL)
	upload := func() string {
		return awaited(t, tab, fmt.Sprintf(`fetch(%q, {method: "PUT", body: new Blob(["pixels"], {type: "image/png"})})
			.then((r) => r.status + " " + r.headers.get("ETag"), (error) => error.name)`, presign(t, key, http.MethodPut, address, time.Now())))
	}
	equal(t, "with no CORS rules", upload(), "TypeError")
	rules := fmt.Sprintf(`{"rules": [{"allowed": {"origins": [%q], "methods": ["PUT"], "headers": ["content-type"]}, "exposeHeaders": ["ETag"]}]}`, page.URL)
	project(t, n, "app", "", "cors.json", rules).Run("r2", "bucket", "cors", "set", "loads", "--file", "cors.json", "--force")
	contains(t, upload(), `200 "`)

	good := presign(t, key, http.MethodPut, address, time.Now())
	acme := clientFrom(hearth.Run("account", "create", "acme"))
	reader := clientFrom(hearth.Run("token", "create", n.API.Account, "reader", "--scopes", "storage:read"))
	for want, reply := range map[string]testbed.Reply{
		"ExpiredRequest":        put(presign(t, key, http.MethodPut, address, time.Now().Add(-61*time.Second))),
		"SignatureDoesNotMatch": put(strings.Replace(good, "Expires=60", "Expires=600", 1)),
		"does not match":        put(presign(t, key, http.MethodGet, address, time.Now())),
		"is not signed":         put(good, "X-Amz-Copy-Source", "loads/other"),
		"another account":       put(presign(t, testbed.AccessKey(t, acme), http.MethodPut, address, time.Now())),
		"the scope storage":     put(presign(t, testbed.AccessKey(t, reader), http.MethodPut, address, time.Now())),
		"InvalidAccessKeyId":    put(presign(t, aws.Credentials{AccessKeyID: "none", SecretAccessKey: "x"}, http.MethodPut, address, time.Now())),
		"no signature":          put(address),
	} {
		equal(t, want, reply.Status, http.StatusForbidden)
		contains(t, reply.Body, want)
	}
	// Without an account in the host, a key names its own account's bucket.
	unnamed := strings.Replace(address, n.API.Account+".", "", 1)
	contains(t, put(presign(t, testbed.AccessKey(t, acme), http.MethodPut, unnamed, time.Now())).Body, "NoSuchBucket")
	n.Expect("stores/download?key=photo", "pixels")
}

func TestPublicBucketsAndExpiry(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	c.DeployStores()
	for _, key := range []string{"logo.png", "tmp/old"} {
		n.Do(http.MethodPut, "stores/upload?key="+key, strings.NewReader("0123456789"))
	}
	equal(t, "a private bucket", n.Get("files.example.com/logo.png").Status, http.StatusNotFound)
	w := project(t, n, "app", "")
	zone := addZone(t, c, "example.com", apitypes.ZoneSettings{})
	w.Run("r2", "bucket", "domain", "add", "loads", "--domain", "files.example.com", "--zone-id", zone.ID, "--force")
	equal(t, "the cache", story(c, 3, "files.example.com/logo.png"), "MISS:012 HIT:012 HIT:012")
	equal(t, "a range", n.Get("files.example.com/logo.png", "Range", "bytes=2-4").Body, "234")
	equal(t, "the root", n.Get("files.example.com/").Status, http.StatusNotFound)
	equal(t, "a write", n.Do(http.MethodPut, "files.example.com/logo.png", strings.NewReader("x")).Status, http.StatusMethodNotAllowed)

	const settings = "/accounts/{account}/r2/buckets/loads"
	var managed struct{ Domain string }
	must(t, n.API.Call(t.Context(), http.MethodGet, settings+"/domains/managed", nil, &managed))
	equal(t, "its own hostname, while that is off", n.Get(managed.Domain+"/logo.png").Status, http.StatusForbidden)
	contains(t, w.Run("r2", "bucket", "dev-url", "enable", "loads", "--force"), managed.Domain)
	c.Nodes[1].Expect(managed.Domain+"/logo.png", "0123456789")
	must(t, n.API.Call(t.Context(), http.MethodDelete, settings+"/domains/custom/files.example.com", nil, nil))
	equal(t, "a domain that was removed", n.Get("files.example.com/logo.png").Status, http.StatusNotFound)

	w.Run("r2", "bucket", "lifecycle", "add", "loads", "temporary", "tmp/", "--expire-date", "2020-01-01", "--force")
	eventually(t, "the object expires", func() bool { return n.Get("stores/download?key=tmp/old").Status != http.StatusOK })
	n.Expect("stores/download?key=logo.png", "0123456789")
}
