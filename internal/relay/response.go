package relay

import (
	"io"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/h1"
)

// Response is a response that has begun. Read gives its body.
type Response struct {
	// Its Header still has the internal headers, which Send leaves out.
	h1.Response
	// OnClose, if set, is called once by Close.
	OnClose func()

	client   *Client
	conn     *conn
	unwatch  func() bool
	upload   *upload
	reusable bool
}

// Close lets go of the connection. If the body was not read to its end, the
// server sees a disconnect.
func (r *Response) Close() {
	if r.conn == nil {
		return
	}
	r.upload.signal(false)
	if r.unwatch() && r.Ended() && r.reusable && r.conn.in.Buffered() == 0 && r.upload.leavesConnClean(r.client.Asks) {
		r.client.release(r.conn)
	} else {
		r.client.discard(r.conn)
	}
	if r.conn = nil; r.OnClose != nil {
		r.OnClose()
	}
}

// CopyHeader adds the headers that are passed on.
func (r *Response) CopyHeader(to http.Header) {
	for name, values := range r.Header {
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
	r.CopyHeader(w.Header())
	control := http.NewResponseController(w)
	if r.Status == http.StatusSwitchingProtocols {
		return r.join(control, w.Header())
	}
	WriteHeader(w, r.Status)
	if r.Ended() {
		return nil
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	for wait := r.conn.in.Buffered() == 0; ; wait = true {
		if wait {
			if err := control.Flush(); err != nil {
				return err
			}
		}
		n, err := r.Read(*buffer)
		if _, err := w.Write((*buffer)[:n]); err != nil {
			return err
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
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
	header["Connection"], header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if err := buffered.Flush(); err != nil {
		return err
	}
	// Each side's last frames must reach the other, so an end is passed on as
	// a half close, not by closing both.
	server := r.conn.Conn
	pass := func(to io.Writer, from io.Reader) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 8<<10))
		if half, ok := to.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		_ = visitor.SetDeadline(time.Now().Add(closeGrace))
		_ = server.SetDeadline(time.Now().Add(closeGrace))
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pass(server, buffered.Reader)
	}()
	pass(visitor, r.conn.in)
	<-done
	return nil
}
