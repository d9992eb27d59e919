package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

var (
	// ErrNotSent marks a failure from before the server could act on the request.
	ErrNotSent = errors.New("the request was not sent")
	// ErrIdleClosed marks a connection that had been kept from an earlier request, and ended before any
	// answer. The server probably closed it as idle just as it was used, but may have read the request.
	ErrIdleClosed = errors.New("a kept connection ended unanswered")
	// ErrBody marks a failure to read the request's own body.
	ErrBody = errors.New("the request's body was cut short")
)

// Do sends the request with the extra headers, and returns once the response
// begins. The body goes on flowing meanwhile. The response must be closed.
func (c *Client) Do(ctx context.Context, req *Request, extra ...Field) (*Response, error) {
	cn, err := c.take(ctx, req.Body != nil || !req.Repeatable())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	resp := &Response{client: c, conn: cn, unwatch: context.AfterFunc(ctx, cn.abort)}
	cn.awaiting.Store(true)
	if err := req.writeHead(cn.out, extra); err != nil {
		resp.Close()
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if req.Body != nil {
		resp.upload = startUpload(cn, req.Body, c.AwaitsContinue)
	}
	if _, err = cn.in.Peek(1); err == nil {
		err = resp.readHead(req)
	} else if !cn.since.IsZero() {
		err = fmt.Errorf("%w: %w", ErrIdleClosed, err)
	}
	if err != nil {
		resp.Close()
		if bodyErr := resp.upload.sourceError(); bodyErr != nil {
			return nil, fmt.Errorf("%w: %w", ErrBody, bodyErr)
		}
		return nil, err
	}
	cn.awaiting.Store(false)
	return resp, nil
}

// maxInterim is how many interim responses are passed on for one request.
const maxInterim = 16

func (r *Response) readHead(req *Request) (err error) {
	for interim := 0; ; interim++ {
		r.Response, err = h1.ReadResponse(r.conn.in, req.Method)
		dropListed(r.Header, r.Header["Connection"])
		switch {
		case err != nil:
			return err
		case r.Status == http.StatusSwitchingProtocols && !req.Upgrade:
			return errors.New("the server switched protocols unasked")
		case r.Status == http.StatusContinue:
			r.upload.accept()
		case r.Status >= http.StatusOK || r.Status == http.StatusSwitchingProtocols:
			r.reusable = !r.Response.Close && r.Status >= http.StatusOK
			return nil
		case req.InterimTo != nil && interim < maxInterim:
			writeInterim(req.InterimTo, r.Status, r.Header)
		}
	}
}

// writeInterim keeps the interim response's headers apart from those gathered for the final one.
func writeInterim(w http.ResponseWriter, status int, header http.Header) {
	h := w.Header()
	final := maps.Clone(h)
	clear(h)
	CopyHeader(h, header)
	delete(h, "Content-Length")
	w.WriteHeader(status)
	clear(h)
	maps.Copy(h, final)
}

// upload is a body being sent. Its methods accept nil, for a request without one.
type upload struct {
	body     *Body
	accepted chan bool // true to go past Kept bytes; false to stop
	done     chan struct{}
	whole    bool  // set before done
	failure  error // of the source; set before done
}

func startUpload(cn *conn, body *Body, ask bool) *upload {
	u := &upload{body: body, accepted: make(chan bool, 1), done: make(chan struct{})}
	source := body.Reader()
	go func() {
		u.whole, u.failure = u.send(cn, source, ask && body.Long())
		close(u.done)
		if u.failure != nil {
			cn.abort() // The server must not take part of a body for all of it.
		}
	}()
	return u
}

// send stops quietly when the server stops reading: its response tells why.
func (u *upload) send(cn *conn, source io.Reader, ask bool) (whole bool, sourceErr error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	chunked := u.body.length < 0
	for sent := int64(0); ; {
		if ask && sent == Kept && !<-u.accepted {
			return false, nil
		}
		n, err := source.Read(*buffer)
		ask = ask && sent < Kept
		sent += int64(n)
		if chunked {
			_, _ = h1.WriteChunk(cn.out, (*buffer)[:n])
		} else {
			_, _ = cn.out.Write((*buffer)[:n])
		}
		if err == io.EOF && chunked {
			_, _ = cn.out.WriteString(h1.LastChunk)
		}
		switch {
		case cn.out.Flush() != nil || errors.Is(err, errAbandoned):
			return false, nil
		case err == io.EOF:
			return true, nil
		case err != nil:
			return false, err
		}
	}
}

func (u *upload) signal(accepted bool) {
	if u != nil {
		select {
		case u.accepted <- accepted:
		default:
		}
	}
}

func (u *upload) accept() { u.signal(true) }

func (u *upload) finished() bool {
	select {
	case <-u.done:
		return true
	default:
		return false
	}
}

func (u *upload) sourceError() error {
	if u != nil && u.finished() {
		return u.failure
	}
	return nil
}

// leavesConnClean reports whether the connection can take another request. A
// server may close rather than skip a long body that it did not read, and the
// next request would be lost with no way to tell whether it ran.
func (u *upload) leavesConnClean(serverDrains bool) bool {
	return u == nil || u.finished() && u.whole && (serverDrains || u.body.length >= 0 && u.body.length <= 16<<10)
}
