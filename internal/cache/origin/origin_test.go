package origin

import (
	"net/netip"
	"strings"
	"testing"
)

// This only classifies addresses. Nothing is dialled.
func TestPermits(t *testing.T) {
	o := New([]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")})
	for want, addresses := range map[bool]string{
		true:  "203.0.113.7 2001:db8::1 10.1.2.3 ::ffff:10.1.2.3",
		false: "127.0.0.1 ::1 0.0.0.0 :: 10.2.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 fd00::1 fe80::1%eth0 ::ffff:127.0.0.1 64:ff9b::7f00:1 224.0.0.1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if o.permits(netip.MustParseAddr(address)) != want {
				t.Errorf("%s: want %v", address, want)
			}
		}
	}
}
