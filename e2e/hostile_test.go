package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// converse sends a start, and then more each second, or with no more half-closes.
// It returns what came until the node closed.
func converse(address, start, more string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	go func() {
		_, err := io.WriteString(conn, start)
		for ; err == nil && more != ""; time.Sleep(time.Second) {
			_, err = io.WriteString(conn, more)
		}
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	status := make([]byte, len("HTTP/1.1 200"))
	if n, err := io.ReadFull(conn, status); n > 0 {
		return string(status[len("HTTP/1.1 "):])
	} else if timeout, ok := err.(net.Error); ok && timeout.Timeout() { //nolint:errorlint // Read's own error.
		return "still open"
	}
	return "closed"
}

func TestBadSendersAreRefused(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--spares", "5").Grow(1)
	n := c.Nodes[0]
	c.Deploy("probe", probe)
	n.Get("probe/show")
	// Processes that start later would inherit the cap, which is for the node's own.
	eventually(t, "the spares wait", func() bool { return len(testbed.Children(n.Cmd.Process.Pid)) == 6 })
	capMemory(t, n.Cmd.Process.Pid, 256<<20)

	var zeros bytes.Buffer
	zip := gzip.NewWriter(&zeros)
	_, _ = zip.Write(make([]byte, 16<<20))
	must(t, zip.Close())
	bomb := strings.Repeat(zeros.String(), 256) // 4 GiB
	visit := "POST /digest HTTP/1.1\r\nHost: probe.localhost\r\n"
	upload := "PUT /client/v4" + strings.Replace(client.ScriptPath("probe"), "{account}", n.API.Account, 1) + " HTTP/1.1\r\nHost: api\r\n" +
		"Authorization: Bearer " + n.API.Token + "\r\nContent-Type: multipart/form-data; boundary=b\r\n"
	form := "--b\r\nContent-Disposition: form-data; name=\"metadata\"\r\n\r\n{\"main_module\": \"a.js\", \"compatibility_date\": \"2026-01-01\"}\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"a.js\"\r\nContent-Type: application/javascript+module\r\n"
	sized := func(body string) string { return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body) }
	huge := "X: " + strings.Repeat("x", 8<<20) + "\r\n\r\n"

	var senders sync.WaitGroup
	for _, bad := range []struct {
		name                       string
		copies                     int
		address, start, more, want string
	}{
		{"a slow head", 300, n.Listen, visit + "X: ", "x", "closed 408"},
		{"a slow handshake", 100, n.TLSListen, "\x16\x03\x01\x10\x00", "\x01", "closed"},
		{"a slow body", 100, n.Listen, visit + "Content-Length: 100000\r\n\r\n", "x", "400 408"},
		{"a slow head to the API", 100, n.APIListen, upload + "X: ", "x", "closed"},
		{"a slow upload", 5, n.APIListen, upload + "Content-Length: 60000000\r\n\r\n" + form + "\r\n", "x", "400"},
		{"a huge head", 50, n.Listen, visit + huge, "", "431 closed"},
		{"a huge head to the API", 50, n.APIListen, upload + huge, "", "431 closed"},
		{"a body cut short", 10, n.Listen, visit + "Content-Length: 100\r\n\r\nabc", "", "400 closed"},
		{"an upload cut short", 10, n.APIListen, upload + "Content-Length: 9999\r\n\r\n" + form + "\r\n" + says("cut"), "", "400"},
		{"a bomb", 3, n.APIListen, upload + "Content-Encoding: gzip\r\n" + sized(bomb), "\r\n", "415"},
		{"a bomb in a part", 3, n.APIListen, upload + sized(form+"Content-Encoding: gzip\r\n\r\n"+bomb+"\r\n--b--\r\n"), "\r\n", "400"},
	} {
		var once sync.Once
		for range bad.copies {
			senders.Go(func() {
				if got := converse(bad.address, bad.start, bad.more); !strings.Contains(bad.want, got) {
					once.Do(func() { t.Errorf("%s: got %s, want one of: %s", bad.name, got, bad.want) })
				}
			})
		}
	}
	equal(t, "a bomb passes to a Worker as it is", n.Do(http.MethodPost, "probe/echo", strings.NewReader(bomb), "Content-Encoding", "gzip").Body == bomb, true)
	senders.Wait()
	contains(t, n.Get("probe/show"), "200 ", "probe.localhost")
}

// capMemory makes a process's allocations fail beyond so much more than it has.
func capMemory(t *testing.T, pid int, more uint64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	var kB uint64
	_, data, _ := strings.Cut(string(status), "VmData:")
	_, err = fmt.Sscan(data, &kB)
	must(t, err)
	must(t, unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: kB<<10 + more, Max: unix.RLIM_INFINITY}, nil))
}
