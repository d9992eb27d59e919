package edge

import (
	"net/http"
	"net/netip"
	"testing"
)

func FuzzForwardedFor(f *testing.F) {
	f.Add("198.51.100.1, [2001:db8::1]:80,10.0.0.2")
	proxies := Proxies{netip.MustParsePrefix("10.0.0.0/8")}
	f.Fuzz(func(t *testing.T, claimed string) {
		from := func(address string, forwarded ...string) string {
			ip, _ := proxies.visitor(&http.Request{RemoteAddr: address, Header: http.Header{"X-Forwarded-For": forwarded}})
			return ip
		}
		if got := from("192.0.2.1:1", claimed); got != "192.0.2.1" {
			t.Fatalf("a stranger passed as %s", got)
		}
		if got := from("10.0.0.1:1", claimed, "192.0.2.1, 10.0.0.2"); got != "192.0.2.1" {
			t.Fatalf("a visitor behind two proxies passed as %s", got)
		}
		if _, err := netip.ParseAddr(from("10.0.0.1:1", claimed)); err != nil {
			t.Fatal(err)
		}
	})
}
