package node

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
)

// Config is a node's settings. Its tags make the flags of `hearth serve`.
type Config struct {
	Data   string `type:"path" default:"${data}" placeholder:"DIR" help:"This node's files; the default store is inside (${data})."`
	Store  string `placeholder:"URL" help:"A directory, postgres://user@host/database, or s3://bucket/prefix. Nodes that share a store are a cluster."`
	Bucket string `placeholder:"URL" help:"s3://bucket/prefix, for the large values of a store on PostgreSQL. The store remembers it."`

	Listen        string   `default:"127.0.0.1:8787" help:"Address for visitors."`
	TLSListen     string   `placeholder:"ADDR" help:"Address for visitors over TLS."`
	TLSCert       []string `type:"path" placeholder:"PATH" help:"A PEM file with certificates or keys, or a folder of them. Other names get one from the cluster's own CA."`
	APIListen     string   `default:"127.0.0.1:8788" help:"Address for the API, the dashboard, /healthz and /metrics."`
	APITLS        bool     `name:"api-tls" help:"Serve the API over TLS, with the visitors' certificates."`
	PeerListen    string   `default:"127.0.0.1:0" help:"Address for other nodes, TCP and UDP."`
	PeerAdvertise string   `placeholder:"ADDR" help:"Address at which other nodes reach this one, if not the one that it listens on."`

	ACME          string   `name:"acme" placeholder:"EMAIL" help:"Get certificates for the cluster's hostnames from a CA, whose terms this accepts."`
	ACMEDirectory string   `name:"acme-directory" default:"https://acme-v02.api.letsencrypt.org/directory" help:"The CA."`
	ACMERoot      string   `name:"acme-root" type:"path" placeholder:"FILE" help:"A PEM file by which to trust a private CA's server."`
	ACMEHosts     []string `name:"acme-hosts" placeholder:"NAME" help:"Further hostnames to get certificates for, such as those that only a wildcard route covers. With --acme-dns, also wildcards."`
	ACMEDNS       string   `name:"acme-dns" placeholder:"HOST:PORT" help:"The name server of --domain, which takes updates by RFC 2136. Names below the domain then get wildcard certificates."`
	ACMEDNSKey    string   `name:"acme-dns-key" placeholder:"KEY" help:"Its TSIG key, as ALGORITHM:NAME:SECRET."`
	ACMEOrders    int      `name:"acme-orders" placeholder:"N" help:"New orders that the CA allows in three hours (300 at Let's Encrypt, and no limit elsewhere)."`
	ACMEPerDomain int      `name:"acme-per-domain" placeholder:"N" help:"New certificates that it allows for a registered domain in a week (50 at Let's Encrypt, and no limit elsewhere)."`

	TrustedProxies []netip.Prefix `placeholder:"CIDR" help:"Load balancers whose X-Forwarded-For and X-Forwarded-Proto are believed."`
	ProxyProtocol  bool           `help:"The trusted proxies begin each visitor's connection with a PROXY header."`
	GeoIP          []string       `name:"geoip" type:"path" placeholder:"FILE" help:"Databases in MaxMind's format, for the place and the network in request.cf."`

	Sandbox sandbox.Mode `default:"auto" enum:"required,auto,off" help:"Whether instances are confined: ${enum}. With auto, a node that cannot confine them runs only the first account's own Workers."`
	Cgroup  string       `type:"path" placeholder:"DIR" help:"A cgroup (version 2) that is the node's to divide. One that systemd delegates is found."`

	Name       string   `help:"This node's name in the cluster. By default it is made once and kept in --data."`
	Datacenter string   `default:"local" help:"Workers have a home in each data center, and never cross to another."`
	Region     []string `enum:"wnam,enam,sam,weur,eeur,apac,apac-ne,apac-se,oc,afr,me" placeholder:"HINT" help:"Location hints that lead to this node: ${enum}."`
	Weight     int      `default:"1" help:"This node's share of homes. With 0 it only forwards."`
	Domain     string   `default:"localhost" help:"The first account's Workers answer at <worker>.<domain>."`
	R2Host     string   `name:"r2-host" env:"HEARTH_R2_HOST" placeholder:"NAME" help:"The hostname of R2's S3 API, at the visitors' addresses (r2.<domain>)."`

	DNSResolver netip.AddrPort `name:"dns-resolver" placeholder:"IP:PORT" help:"The name server that is asked for tenants' proofs that a domain is theirs (the machine's own)."`

	Policy     policy.Name   `default:"adaptive" enum:"local,home,adaptive" help:"Where Workers run: ${enum}."`
	Memory     bytesize.Size `placeholder:"SIZE" help:"Budget for instances (half of the machine's memory)."`
	Cores      int           `placeholder:"N" help:"Cores that instances may fill (all of them)."`
	SleepAfter time.Duration `default:"6h" help:"How long a host stays awake with no request, write or alarm, although there is room."`
	Spares     int           `default:"4" help:"Processes kept waiting for a cold start."`
	Workerd    string        `placeholder:"PATH" help:"The workerd to run, in place of the pinned one."`

	FreezeAfter time.Duration `default:"10m" help:"How long an instance runs with no request before it is frozen, although there is room."`
	FreezeDisk  bytesize.Size `default:"8GiB" help:"Disk for the images of frozen instances. With 0 they are evicted instead."`

	CacheSize     bytesize.Size  `default:"1GiB" help:"Disk for the HTTP cache, and so this node's share of its URLs. With 0 it owns none."`
	Features      []string       `placeholder:"NAME" help:"What this node has. A zone that asks for features is cached only on nodes with them all."`
	AllowOutbound []netip.Prefix `placeholder:"CIDR" help:"Private ranges that Workers may reach."`

	MinFreeDisk bytesize.Size `placeholder:"SIZE" help:"With less free in --data, the node empties its caches and hands its Workers on (1GiB, or a twentieth of a small disk)."`
	AccountDisk bytesize.Size `placeholder:"SIZE" help:"Limit for the copies of one account's objects in --data (a quarter of the disk)."`

	MaxBundle      bytesize.Size `default:"64MiB" help:"Limit for a bundle, uncompressed."`
	StartupCPU     time.Duration `default:"1s" help:"Limit for top-level code."`
	RequestCPU     time.Duration `default:"30s" help:"Limit for a request, unless its Worker sets limits.cpu_ms."`
	QueryCPU       time.Duration `default:"30s" help:"Limit for a D1 query."`
	InstanceMemory bytesize.Size `default:"256MiB" help:"Limit for an instance's private memory."`

	DrainDelay   time.Duration `default:"2s" help:"How long a node that has peers goes on taking visitors after /healthz turns 503."`
	DrainTimeout time.Duration `default:"30s" help:"How long a stopping node waits for requests, WebSockets and waitUntil."`

	AccessLog    string  `placeholder:"FILE" help:"Append a line of JSON for each request; - is standard output."`
	OTLPEndpoint string  `name:"otlp-endpoint" placeholder:"URL" help:"Send OpenTelemetry traces to this OTLP/HTTP collector."`
	OTLPLogs     bool    `name:"otlp-logs" help:"Send Workers' kept logs there too."`
	TraceShare   float64 `default:"1" help:"The share of requests that are traced."`
	DebugHeaders bool    `help:"Add Hearth-Served-By and Hearth-Start to responses."`
	DebugRefuse  bool    `help:"Refuse every request that a peer sends, to test shedding."`

	ClusterKey     string `placeholder:"KEY" help:"The secret that a cluster's nodes share. Made on first start when unset."`
	NextClusterKey string `placeholder:"KEY" help:"The key that the command hearth key rotate changes to."`
	APIToken       string `placeholder:"TOKEN" help:"The operator's API token. Made on first start when unset."`
}

var label = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (c *Config) check() (err error) {
	checkLabel := func(flag, value string) error {
		if !label.MatchString(value) {
			return fmt.Errorf("--%s %q: use up to 63 letters, digits, dots, dashes and underscores", flag, value)
		}
		return nil
	}
	switch {
	case c.Weight < 0 || c.Weight > apitypes.MaxWeight:
		return fmt.Errorf("--weight %d: use 0 to %d", c.Weight, apitypes.MaxWeight)
	case c.Spares < 0 || c.Spares > 1000:
		return fmt.Errorf("--spares %d: use 0 to 1000", c.Spares)
	case c.SleepAfter < time.Second:
		return fmt.Errorf("--sleep-after %v: use 1s or more", c.SleepAfter)
	case c.FreezeDisk != 0 && c.FreezeDisk < 16<<20:
		return fmt.Errorf("--freeze-disk is %s; use 0, or at least 16MiB", c.FreezeDisk)
	case c.FreezeDisk != 0 && c.FreezeAfter <= 0:
		return fmt.Errorf("--freeze-after %v: use a time above zero, as in 10m. To freeze nothing, set --freeze-disk 0", c.FreezeAfter)
	case c.AccountDisk != 0 && c.AccountDisk < 1<<20:
		return fmt.Errorf("--account-disk is %s; use at least 1MiB", c.AccountDisk)
	case c.Cores < 0:
		return fmt.Errorf("--cores %d: use 1 or more", c.Cores)
	case c.Memory != 0 && c.Memory < 16<<20:
		return fmt.Errorf("--memory is %s, and the smallest Worker needs more. Give a unit, as in 512MiB", c.Memory)
	case c.InstanceMemory < 32<<20:
		return fmt.Errorf("--instance-memory is %s; use at least 32MiB", c.InstanceMemory)
	case c.MaxBundle < 1<<10 || c.MaxBundle > 256<<20:
		return fmt.Errorf("--max-bundle is %s; use 1KiB to 256MiB", c.MaxBundle)
	case c.StartupCPU <= 0 || c.RequestCPU <= 0 || c.QueryCPU <= 0:
		return errors.New("--startup-cpu, --request-cpu and --query-cpu must be above zero, as in 1s")
	case c.APIToken != "" && len(c.APIToken) < 8:
		return errors.New("HEARTH_API_TOKEN needs at least 8 characters. Make one with: openssl rand -hex 20")
	case c.CacheSize != 0 && (c.CacheSize < 1<<20 || c.CacheSize > 1<<50):
		return fmt.Errorf("--cache-size is %s; use 0, or 1MiB to 1PiB", c.CacheSize)
	case len(c.TLSCert) > 0 && c.TLSListen == "" && !c.APITLS:
		return errors.New("--tls-cert needs --tls-listen or --api-tls")
	case c.ACME != "" && (c.TLSListen == "" || !strings.Contains(c.ACME, "@")):
		return errors.New("--acme takes an email address, and needs --tls-listen")
	case c.ACME == "" && (c.ACMEDNS != "" || c.ACMEOrders != 0 || c.ACMEPerDomain != 0):
		return errors.New("--acme-dns, --acme-orders and --acme-per-domain need --acme")
	case c.ACMEDNS == "" && c.ACMEDNSKey != "":
		return errors.New("HEARTH_ACME_DNS_KEY needs --acme-dns, with the name server")
	case c.ACMEOrders < 0 || c.ACMEPerDomain < 0:
		return errors.New("--acme-orders and --acme-per-domain cannot be negative")
	case c.ProxyProtocol && len(c.TrustedProxies) == 0:
		return errors.New("--proxy-protocol needs --trusted-proxies, as in 10.0.0.0/24")
	case c.OTLPEndpoint != "" && !strings.HasPrefix(c.OTLPEndpoint, "http://") && !strings.HasPrefix(c.OTLPEndpoint,
		"https://"):
		return errors.New("--otlp-endpoint takes a URL, such as http://collector:4318")
	case c.OTLPLogs && c.OTLPEndpoint == "":
		return errors.New("--otlp-logs needs --otlp-endpoint")
	case !(c.TraceShare >= 0 && c.TraceShare <= 1):
		return errors.New("--trace-share is from 0 to 1")
	}
	for i, host := range c.ACMEHosts {
		parent, isWildcard := strings.CutPrefix(host, "*.")
		if c.ACMEHosts[i], err = route.ParseHost(parent); err != nil {
			return fmt.Errorf("--acme-hosts: %w", err)
		}
		if isWildcard && c.ACMEDNS == "" {
			return fmt.Errorf("--acme-hosts %s: a wildcard needs --acme-dns", host)
		}
		if isWildcard {
			c.ACMEHosts[i] = "*." + c.ACMEHosts[i]
		}
	}
	if c.Features, err = peer.ParseFeatures(c.Features); err != nil {
		return fmt.Errorf("--%w", err)
	}
	if c.Domain, err = route.ParseHost(c.Domain); err != nil {
		return fmt.Errorf("--domain: %w", err)
	}
	if c.R2Host == "" {
		c.R2Host = "r2." + c.Domain
	} else if c.R2Host, err = route.ParseHost(c.R2Host); err != nil {
		return fmt.Errorf("--r2-host: %w", err)
	}
	return cmp.Or(checkLabel("name", cmp.Or(c.Name, "unset")), checkLabel("datacenter", c.Datacenter))
}
