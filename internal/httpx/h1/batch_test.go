package h1

import (
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"
)

func batchedPipe(t *testing.T) (*batcher, net.Conn) {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = far.Close() })
	b := &batcher{Conn: near}
	b.turnOn(time.Hour)
	return b, far
}

func TestBatchesArriveWholeAndInOrderBeforeTheClose(t *testing.T) {
	b, far := batchedPipe(t)
	var sent strings.Builder
	go func() {
		for i := range 500 {
			part := strings.Repeat(string(rune('a'+i%26)), i*i%(2*fullBatch))
			sent.WriteString(part)
			_, _ = b.Write([]byte(part))
			if i%7 == 0 {
				runtime.Gosched()
			}
		}
		_ = b.Close()
	}()
	if got, _ := io.ReadAll(far); string(got) != sent.String() {
		t.Errorf("%d bytes came, and differ from the %d that were sent", len(got), sent.Len())
	}
}

func TestADeadlineEndsTheWaitForAClientThatTakesNoBatch(t *testing.T) {
	b, _ := batchedPipe(t)
	_, _ = b.Write([]byte("never taken"))
	_ = b.SetWriteDeadline(time.Now())
	if _, err := b.Write(make([]byte, fullBatch)); err == nil {
		t.Error("a write that nobody took succeeded")
	}
}
