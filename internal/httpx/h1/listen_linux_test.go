package h1

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"
)

// The kernel wakes a writer only once a part of what is queued has left. With megabytes queued,
// a slow reader would be taken for one that has stopped.
func TestLittleIsQueuedForAClientThatDoesNotRead(t *testing.T) {
	listener, err := Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	queued := make(chan int)
	handler := func(w http.ResponseWriter, _ *http.Request) {
		total := 0
		piece := make([]byte, 16<<10)
		for {
			if _, err := w.Write(piece); err != nil {
				queued <- total
				return
			}
			total += len(piece)
		}
	}
	server := &Server{
		Handler:    http.HandlerFunc(handler),
		Log:        slog.New(slog.DiscardHandler),
		MaxHead:    1 << 16,
		IdleFor:    time.Minute,
		StallLimit: 500 * time.Millisecond,
	}
	go server.Serve(listener)

	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_ = client.(*net.TCPConn).SetReadBuffer(64 << 10)
	_, _ = io.WriteString(client, "GET / HTTP/1.1\r\nHost: example.com\r\n\r\n")
	if total := <-queued; total > 1<<20 {
		t.Fatalf("%d bytes were queued", total)
	}
}
