package relay

import (
	"bytes"
	"io"

	"github.com/gobwas/ws"
)

// statusServiceRestart tells a client that it may connect again.
const statusServiceRestart = 1012

// frameReader passes on a server's WebSocket frames. If they end without a Close frame, it adds one.
type frameReader struct {
	source io.Reader
	// own has bytes to give before any more of the source's, and payload counts what is left of the frame.
	own     bytes.Buffer
	payload int64
	closed  bool
}

func (f *frameReader) Read(p []byte) (int, error) {
	if f.own.Len() == 0 && f.payload == 0 {
		if err := f.nextFrame(); err != nil {
			return 0, err
		}
	}
	head, _ := f.own.Read(p)
	if f.payload == 0 || head == len(p) {
		return head, nil
	}
	n, err := f.source.Read(p[head:][:min(int64(len(p)-head), f.payload)])
	f.payload -= int64(n)
	return head + n, err
}

func (f *frameReader) nextFrame() error {
	header, err := ws.ReadHeader(f.source)
	if err != nil && f.closed {
		return err
	}
	if err != nil {
		f.closed = true
		return ws.WriteFrame(&f.own, ws.NewCloseFrame(ws.NewCloseFrameBody(statusServiceRestart, "service restart")))
	}
	f.closed = f.closed || header.OpCode == ws.OpClose
	f.payload = header.Length
	return ws.WriteHeader(&f.own, header)
}
