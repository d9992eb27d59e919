package testbed

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	dnsKeyName = "updates."
	dnsSecret  = "c2VjcmV0IG9mIHRoZSB0ZXN0cycgbmFtZSBzZXJ2ZXI="
	// DNSKey lets its holder update the DNS server.
	DNSKey = "hmac-sha256:" + dnsKeyName + ":" + dnsSecret
)

// DNS is a Knot server for all names below "test".
type DNS struct {
	*Process
	Address string
	t       T
}

// StartDNS starts one that has some records, each a line of a zone file.
func StartDNS(t T, records ...string) *DNS {
	t.Helper()
	d := &DNS{Address: Address(), t: t}
	dir := t.TempDir()
	config := fmt.Sprintf(`
server:
  listen: %[1]s
  rundir: %[2]s
  udp-workers: 1
  tcp-workers: 1
  background-workers: 1
control:
  listen: ""
database:
  storage: %[2]s
key:
  - id: %[3]s
    algorithm: hmac-sha256
    secret: %[4]s
acl:
  - id: updates
    key: %[3]s
    action: update
zone:
  - domain: test
    storage: %[2]s
    acl: updates
`, strings.Replace(d.Address, ":", "@", 1), dir, dnsKeyName, dnsSecret)
	zone := "$TTL 1\n@ SOA ns admin 1 60 60 60 1\n@ NS ns\nns A 127.0.0.1\n" + strings.Join(records, "\n") + "\n"
	WriteFiles(t, dir, "knot.conf", config, "test.zone", zone)
	cmd := exec.Command("knotd", "--config", filepath.Join(dir, "knot.conf"), "--socket", "control")
	// A socket's path must be short.
	cmd.Dir = dir
	d.Process = Start(t, cmd)
	Eventually(t, "Knot has its zone", func() bool {
		if d.Ended() {
			t.Fatalf("Knot ended: %s", d.Output())
		}
		answer, _, err := (&dns.Client{Net: "tcp"}).Exchange(new(dns.Msg).SetQuestion("test.", dns.TypeSOA), d.Address)
		return err == nil && len(answer.Answer) > 0
	})
	return d
}

func (d *DNS) update(record string, edit func(*dns.Msg, []dns.RR)) {
	d.t.Helper()
	parsed, err := dns.NewRR(record)
	Must(d.t, err)
	message := new(dns.Msg).SetUpdate("test.")
	edit(message, []dns.RR{parsed})
	message.SetTsig(dnsKeyName, dns.HmacSHA256, 300, time.Now().Unix())
	answer, _, err := (&dns.Client{Net: "tcp", TsigSecret: map[string]string{dnsKeyName: dnsSecret}, Timeout: time.Minute}).Exchange(message, d.Address)
	Must(d.t, err)
	if answer.Rcode != dns.RcodeSuccess {
		d.t.Fatalf("updating %s: %s", record, dns.RcodeToString[answer.Rcode])
	}
}

// Add takes a line of a zone file, with full names.
func (d *DNS) Add(record string) { d.update(record, (*dns.Msg).Insert) }

// Clear removes all the records of a name.
func (d *DNS) Clear(name string) { d.update(name+". A", (*dns.Msg).RemoveName) }
