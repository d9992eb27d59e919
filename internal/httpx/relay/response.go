package relay

import (
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/pace"
)

// Response is a response that has begun. Read gives its body.
type Response struct {
	// Its Header still has the internal headers, which Send leaves out.
	h1.Response
	// OnClose, if set, is called once by Close.
	OnClose func()
	// Restartable is set if the server's end of a WebSocket may go because it restarts. The client is then told so.
	Restartable bool
	// Counter, if set, gets the bytes of the body or of the WebSocket as they are read.
	Counter *atomic.Int64

	client   *Client
	conn     *conn
	unwatch  func() bool
	upload   *upload
	reusable bool
	shortcut *Shortcut
}

// Read gives the body.
func (r *Response) Read(into []byte) (int, error) { return counted{&r.Response, r.Counter}.Read(into) }

type counted struct {
	source  io.Reader
	counter *atomic.Int64
}

func (c counted) Read(into []byte) (int, error) {
	n, err := c.source.Read(into)
	if c.counter != nil {
		c.counter.Add(int64(n))
	}
	return n, err
}

// Close lets go of the connection. If the body was not read to its end, the
// server sees a disconnect.
func (r *Response) Close() {
	if r.shortcut != nil {
		r.shortcut.Decline()
	}
	if r.conn == nil || r.shortcut != nil && r.shortcut.isTaken {
		return
	}
	r.upload.signal(false)
	if r.unwatch() && r.Ended() && r.reusable && r.conn.in.Buffered() == 0 &&
		r.upload.leavesConnClean(r.client.AwaitsContinue) {
		r.client.release(r.conn)
	} else {
		r.client.discard(r.conn)
	}
	r.conn = nil
	if r.OnClose != nil {
		r.OnClose()
	}
}

// CopyHeader copies the headers that are passed on.
func CopyHeader(to, from http.Header) {
	for name, values := range from {
		if endToEnd(name) {
			to[name] = values
		}
	}
}

// WriteHeader keeps the HTTP/2 server from guessing a Content-Type.
func WriteHeader(w http.ResponseWriter, status int) {
	if h := w.Header(); h["Content-Type"] == nil {
		h["Content-Type"] = nil
	}
	w.WriteHeader(status)
}

// Send writes the response to w as it arrives, or joins the two sides of a
// WebSocket, and then closes it. After an error the handler must panic with
// http.ErrAbortHandler, so that the visitor can tell that the body is not whole.
func (r *Response) Send(w http.ResponseWriter) error {
	defer r.Close()
	CopyHeader(w.Header(), r.Header)
	control := http.NewResponseController(w)
	if r.Status == http.StatusSwitchingProtocols {
		return r.join(control, w.Header())
	}
	h1.SetReason(w, r.Reason)
	WriteHeader(w, r.Status)
	if r.Ended() {
		return nil
	}
	if r.conn.in.Buffered() == 0 {
		if err := control.Flush(); err != nil {
			return err
		}
	}
	return Stream(w, r)
}

// Stream writes a body to w, each part as it arrives.
func Stream(w http.ResponseWriter, body io.Reader) error {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	for {
		n, err := body.Read(*buffer)
		if _, err := w.Write((*buffer)[:n]); err != nil {
			return err
		}
		if err == io.EOF {
			return nil
		}
		if err == nil {
			err = http.NewResponseController(w).Flush()
		}
		if err != nil {
			return err
		}
	}
}

// closeGrace is how long one side of a joined connection may go on after the other ended.
const closeGrace = 2 * time.Second

func (r *Response) join(control *http.ResponseController, header http.Header) error {
	visitor, buffered, err := control.Hijack()
	if err != nil {
		return err
	}
	defer visitor.Close()
	header["Connection"] = []string{"Upgrade"}
	header["Upgrade"] = []string{"websocket"}
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if err := buffered.Flush(); err != nil {
		return err
	}
	if r.shortcut != nil && r.shortcut.await() {
		return nil
	}
	var fromServer io.Reader = r.conn.in
	if r.Restartable {
		fromServer = &frameReader{source: r.conn.in}
	}
	Join(pace.Conn(visitor), buffered.Reader, r.conn.Conn, counted{fromServer, r.Counter}, closeGrace)
	return nil
}

// Join passes bytes both ways between two connections, each with its reader.
// Each side's last bytes must reach the other, so an end is passed on as a
// half close, after which the other side has grace to end too.
func Join(a net.Conn, fromA io.Reader, b net.Conn, fromB io.Reader, grace time.Duration) {
	pass := func(to io.Writer, from io.Reader) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 8<<10))
		if half, ok := to.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		_ = a.SetDeadline(time.Now().Add(grace))
		_ = b.SetDeadline(time.Now().Add(grace))
	}
	var passing sync.WaitGroup
	passing.Go(func() { pass(b, fromA) })
	pass(a, fromB)
	passing.Wait()
}
