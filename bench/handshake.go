package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// delayed returns an address from which bytes reach target, and come back, late.
func delayed(r *run, target string, oneWay time.Duration) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(r, err)
	r.Cleanup(func() { _ = listener.Close() })
	type packet struct {
		due  time.Time
		data []byte
	}
	pass := func(to, from net.Conn) {
		line := make(chan packet, 1024)
		go func() {
			defer to.Close()
			for p := range line {
				time.Sleep(time.Until(p.due))
				_, _ = to.Write(p.data)
			}
		}()
		defer close(line)
		for {
			data := make([]byte, 16<<10)
			n, err := from.Read(data)
			if err != nil {
				return
			}
			line <- packet{time.Now().Add(oneWay), data[:n]}
		}
	}
	go func() {
		for visitor, err := listener.Accept(); err == nil; visitor, err = listener.Accept() {
			if node, err := net.Dial("tcp", target); err == nil {
				go pass(node, visitor)
				go pass(visitor, node)
			}
		}
	}()
	return listener.Addr().String()
}

// handshake cycles through more Workers than fit, so each was evicted when its turn comes.
func handshake(r *run) {
	const workers = 16
	c := newCluster(r, "--debug-headers", "--memory", "120MiB", "--policy", "home").Grow(1).Grow(1, "--weight", "0")
	code := hono(r)
	for i := range workers {
		deploy(r, c.Nodes[0], fmt.Sprint("hono", i), code)
	}
	for i := range workers {
		c.Nodes[0].Get(fmt.Sprint("hono", i))
	}
	time.Sleep(time.Second)
	heading("first request to an evicted Worker", "requests", "waited for a start", "median, from the ClientHello")
	turn := 0
	for i, label := range []string{"TLS, at the home", "TLS, through another node", "for comparison: TLS, already warm"} {
		entry := c.Nodes[i%2]
		address := delayed(r, entry.TLSListen, 25*time.Millisecond)
		waited := 0
		var took []time.Duration
		for range pick(r, 20, 2) {
			worker := fmt.Sprint("hono", (turn-i/2)%workers)
			turn += 1 - i/2
			if c.Instances(worker) != i/2 {
				r.Fatalf("%s has %d instances", worker, c.Instances(worker))
			}
			time.Sleep(100 * time.Millisecond)
			first, hadToWait := firstOverTLS(r, address, entry, worker)
			took = append(took, first)
			if hadToWait {
				waited++
			}
		}
		row(label, len(took), waited, median(took))
	}
}

// firstOverTLS times a new connection's first request, and reports whether that waited for a start or a thaw.
func firstOverTLS(r *run, address string, entry *testbed.Node, worker string) (took time.Duration, waited bool) {
	began := time.Now()
	conn, err := tls.Dial("tcp", address, entry.Trust(worker+".localhost"))
	testbed.Must(r, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s.localhost\r\n\r\n", worker)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil || resp.StatusCode != http.StatusOK {
		r.Fatalf("%s: %v %v", worker, resp, err)
	}
	defer resp.Body.Close()
	return time.Since(began), resp.Header.Get("Hearth-Start-Wait") != ""
}
