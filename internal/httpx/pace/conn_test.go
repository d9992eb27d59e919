package pace

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestASocketMayBeQuietButMustTakeWhatIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		guarded := Conn(near)
		go func() { _, _ = far.Read(make([]byte, 1)) }()
		time.Sleep(2 * StallLimit)
		if _, err := guarded.Write([]byte("a")); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		if _, err := guarded.Write([]byte("b")); err == nil || time.Since(began) != StallLimit {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
	})
}
