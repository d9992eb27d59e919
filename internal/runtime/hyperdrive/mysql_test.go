package hyperdrive

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// fullGreeting offers every capability.
const fullGreeting = "\x0a11.4.2\x00" + "\x07\x00\x00\x00" + "12345678\x00" + "\xff\xff" + "\x2d\x02\x00" + "\xff\xff" +
	"\x15\x00\x00\x00\x00\x00\x00\x1d\x00\x00\x00" + "901234567890\x00mysql_native_password\x00"

const notPassedOn = mysql.CLIENT_SSL | mysql.CLIENT_COMPRESS | mysql.CLIENT_LOCAL_FILES | mysql.CLIENT_DEPRECATE_EOF |
	mysql.CLIENT_QUERY_ATTRIBUTES | mysql.CLIENT_SESSION_TRACK

func FuzzADriverIsOfferedOnlyWhatTheNodePassesOn(f *testing.F) {
	if _, err := parseGreeting([]byte(fullGreeting)); err != nil {
		f.Fatal(err)
	}
	f.Add([]byte(fullGreeting))
	f.Add([]byte("\xff\x10\x04Too many connections"))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		given, err := parseGreeting(payload)
		if err != nil {
			return
		}
		offered, err := parseGreeting(given.forDriver())
		if err != nil || offered.capabilities()&(notPassedOn|^given.capabilities()) != 0 {
			t.Errorf("%q became %q, %v", payload, offered.payload, err)
		}
	})
}

func TestAServerThatBreaksTheProtocolIsAnError(t *testing.T) {
	for name, afterGreeting := range map[string]func(io.Writer){
		"an empty packet": func(w io.Writer) { _, _ = w.Write(packet(2, nil)) },
		"a short error":   func(w io.Writer) { _, _ = w.Write(packet(2, []byte{mysql.ERR_HEADER})) },
		"an endless packet": func(w io.Writer) {
			for sequence := byte(2); sequence < 6; sequence++ {
				if _, err := w.Write(packet(sequence, make([]byte, mysql.MaxPayloadLen))); err != nil {
					return
				}
			}
			t.Error("the node read 64 MiB of a login")
		},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		var serving sync.WaitGroup
		serving.Go(func() {
			conn, _ := listener.Accept()
			defer conn.Close()
			withoutTLS, _ := parseGreeting([]byte(fullGreeting))
			_, _ = conn.Write(packet(0, withoutTLS.forDriver()))
			_, _ = readPacket(conn)
			afterGreeting(conn)
		})
		d := Databases{Dial: func(context.Context, string) (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) }}
		if d.Check(t.Context(), catalog.Database{Scheme: "mysql", User: "a"}, "") == nil {
			t.Errorf("%s was taken for a login", name)
		}
		serving.Wait()
		_ = listener.Close()
	}
}
