package relay

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/gobwas/ws"
)

func TestASocketThatEndsWithoutAWordGets1012(t *testing.T) {
	text := ws.MustCompileFrame(ws.NewTextFrame(bytes.Repeat([]byte("x"), 70_000)))
	ping := ws.MustCompileFrame(ws.NewPingFrame(nil))
	goodbye := ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, "")))
	restart := ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(statusServiceRestart, "service restart")))
	for name, test := range map[string]struct{ sent, added []byte }{
		"between frames":  {append(ping, text...), restart},
		"after its close": {append(ping, goodbye...), nil},
		"within a frame":  {text[:100], nil},
	} {
		if err := iotest.TestReader(&frameReader{source: bytes.NewReader(test.sent)}, append(bytes.Clone(test.sent), test.added...)); err != nil {
			t.Errorf("%s: %.200v", name, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x81\x02hi\x88\x00"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		if got, _ := io.ReadAll(&frameReader{source: bytes.NewReader(sent)}); len(got) > len(sent)+32 {
			t.Fatalf("%d bytes became %d", len(sent), len(got))
		}
	})
}
