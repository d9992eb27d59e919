package e2e

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/ringreport"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// Nothing listens at the servers' addresses: nginx names the one that it tried.
func TestKetamaAgreesWithNginx(t *testing.T) {
	t.Parallel()
	cli := testbed.CLI(t, client.Client{})
	_, port, _ := net.SplitHostPort(testbed.Address())
	for seed, count := range []int{3, 17, 60, 250, 400} {
		rng := rand.New(rand.NewPCG(uint64(seed), 9))
		upstream := "upstream pool {\n hash $request_uri consistent;\n"
		for i := range count {
			name := fmt.Sprintf("127.%d.%d.%d:%s", 1+rng.IntN(200), i/200, 1+i%200, port)
			if i%9 == 2 {
				name = fmt.Sprintf("unix:/nonexistent/%d.sock", i)
			}
			upstream += fmt.Sprintf(" server %s weight=%d max_fails=0%s;\n", name, 1+rng.IntN(30), map[bool]string{true: " down"}[i%8 == 5])
		}
		upstream += "}\n"
		conn, err := net.Dial("tcp", testbed.StartNginx(t, upstream+`server { listen LISTEN; error_log /dev/null emerg;
			location / { proxy_pass http://pool; proxy_next_upstream off; add_header Tried $upstream_addr always; } }`))
		must(t, err)
		defer conn.Close()

		var keys, want strings.Builder
		in := bufio.NewReader(conn)
		for range pick(4000, 20_000) {
			key := fmt.Sprintf("/%x/%d.png?v=%d", rng.Uint32(), rng.IntN(1000), rng.IntN(10))
			_, _ = io.WriteString(conn, "GET "+key+" HTTP/1.1\r\nHost: x\r\n\r\n")
			keys.WriteString(key + "\r\n")
			want.WriteString(key + "\t" + readReply(t, in).Header.Get("Tried") + "\n")
		}
		file := filepath.Join(testbed.WriteFiles(t, t.TempDir(), "upstream.conf", upstream), "upstream.conf")
		for _, scheme := range []string{"ketama", "ketama-compact"} {
			got := strings.Split(cli.With(keys.String()).Run("ring", "pick", "--scheme", scheme, "--servers", file), "\n")
			for i, line := range strings.Split(want.String(), "\n") {
				equal(t, fmt.Sprint(scheme, " on ", count, " servers"), got[i], line)
			}
		}
	}
}

func TestRingReportAndDiff(t *testing.T) {
	t.Parallel()
	cli := testbed.CLI(t, client.Client{})
	list := func(count int) (text string) {
		for i := range count {
			text += fmt.Sprintf("10.0.%d.%d:80,1\n", i/256, i%256)
		}
		return text
	}
	cli.Dir = testbed.WriteFiles(t, t.TempDir(), "9.csv", list(9), "10.csv", list(10), "2048.csv", list(2048), "bad.csv", "a,1\nb,heavy\n")
	contains(t, cli.Fail("ring", "report", "--servers", "bad.csv"), "bad.csv: line 2")
	contains(t, cli.Run("ring", "report", "--servers", "10.csv", "--scheme", "ketama-compact", "--error", "1", "--html", "r.html"), "90,000", "540 kB", "1.000%")
	html, err := os.ReadFile(filepath.Join(cli.Dir, "r.html"))
	must(t, err)
	contains(t, string(html), "<svg", "points for each server")

	diff := decode[ringreport.Diff](t, cli.Run("ring", "diff", "--servers", "9.csv", "--to", "10.csv", "--json"))
	if diff.Moved < 0.098 || diff.Moved > 0.102 || diff.Least < 0.0999 {
		t.Errorf("a tenth server: %+v", diff)
	}
	if !long { // 200 million points take half a minute.
		return
	}
	report := decode[ringreport.Report](t, cli.Run("ring", "report", "--servers", "2048.csv", "--scheme", "ketama-compact", "--points", "100000", "--json"))
	t.Logf("%d collisions; error %f, predicted %f", report.Collisions, report.Error, report.PredictedError)
	if report.Collisions < 4e6 || report.Error < 2*report.PredictedError {
		t.Error("collisions did not spoil 100,000 points")
	}
}
