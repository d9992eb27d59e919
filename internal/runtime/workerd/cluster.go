package workerd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// Cluster is what a host's config needs to know of its group, which workerd calls a cluster.
type Cluster struct {
	// Secret is what the group's hosts share.
	Secret string
	// StopWithin is how long it may take to give up its objects and exit.
	StopWithin time.Duration
	// LocationHints is set if a location hint could lead to another data center.
	LocationHints bool
}

// Connections is where a host looks for its bucket, and is found by the others of its group.
type Connections struct {
	// Network is nil if it shares the machine's.
	Network *sandbox.Network
	// Gateway takes its requests to BucketName. It is on loopback, so unless that is the host's own, AccessKey keeps others out.
	Gateway   net.Listener
	AccessKey string
	// Bind is where it listens, and Advertise what the others dial in its place.
	Bind, Advertise netip.AddrPort
}

// BucketName is that of every host's bucket.
const BucketName = "hearth"

// The ports on which the node listens in a host's own network.
const (
	GatewayPort = 7300
	MembersPort = 7301
)

const (
	diskService     = "disk"
	idsService      = "ids"
	workflowService = "workflows"
	// bundledDate is the compatibility date that workerd gives its own Workers.
	bundledDate = "2026-01-01"
)

// connect gives a host its Connections.
func (p *Process) connect(ctx context.Context) (err error) {
	c := Connections{Network: p.network, AccessKey: rand.Text()}
	c.Advertise, c.Bind = newAddresses()
	if p.network == nil {
		// workerd takes no other kind of socket than TCP.
		c.Gateway, err = net.Listen("tcp", "127.0.0.1:0")
	} else if err = p.network.Open(ctx); err == nil {
		c.Gateway = p.network.Listener(GatewayPort)
	}
	if err != nil {
		return err
	}
	p.connections = c
	context.AfterFunc(p.life, func() { _ = c.Gateway.Close() })
	return nil
}

// Connections are set for a host once it has loaded.
func (p *Process) Connections() Connections { return p.connections }

// newAddresses makes up a host's addresses. workerd's handshake covers the address that was
// dialed, so it must be the same on every node. Two members of a group draw the same one once in
// 16 million times, and calls between them then fail.
func newAddresses() (advertise, bind netip.AddrPort) {
	part := func() byte { return byte(1 + mathrand.IntN(254)) }
	host := netip.AddrFrom4([4]byte{127, part(), part(), part()})
	port := uint16(MembersPort)
	if runtime.GOOS != "linux" {
		// Only Linux has all of 127/8 on loopback. These ports are below those that the system hands out.
		host = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		port = uint16(20_000 + 2*mathrand.IntN(14_000))
	}
	return netip.AddrPortFrom(host, port), netip.AddrPortFrom(host, port+1)
}

func (c Connections) clusterConfig(cluster *Cluster) func(schema.ClusterConfig) error {
	return func(out schema.ClusterConfig) error {
		out.SetStopTimeoutMs(uint32(cluster.StopWithin.Milliseconds()))
		return errors.Join(
			out.SetBucket("s3://"+BucketName),
			setTexts(out.NewBucketOptions,
				fmt.Sprint("aws_endpoint=http://127.0.0.1:", c.Gateway.Addr().(*net.TCPAddr).Port),
				"aws_region=auto",
				"aws_access_key_id="+c.AccessKey,
				"aws_secret_access_key=unused",
			),
			out.SetAddress(c.Bind.String()),
			out.SetAdvertise(c.Advertise.String()),
			out.SetKey(cluster.Secret),
		)
	}
}

// writableDisk is where the process keeps its working copies of objects.
func writableDisk(folder string) service {
	disk := func(d schema.DiskDirectory) error {
		d.SetWritable(true)
		return d.SetPath(folder)
	}
	return namedService(diskService, func(s schema.Service) error { return setStruct(s.NewDisk, disk) })
}

// idsWorker declares the other Workers' classes that this one has bindings to, by their keys
// alone, so that workerd can work out their objects' IDs. No object ever runs in it.
func idsWorker(m *catalog.Manifest) []service {
	w := worker{date: bundledDate}
	code := "class Foreign {}"
	for _, b := range m.Bindings {
		if b.Type != catalog.BindObjects || m.Class(b.Target.ID) != nil {
			continue
		}
		class := catalog.Class{ID: b.Target.ID, Name: foreignClass(b.Target.ID)}
		if !slices.Contains(w.classes, class) {
			w.classes = append(w.classes, class)
			code += "export { Foreign as " + class.Name + " };"
		}
	}
	if len(w.classes) == 0 {
		return nil
	}
	w.modules = []module{esModule("ids.js", code)}
	return []service{w.service(idsService)}
}

func foreignClass(id string) string { return "C" + id }

// DiskUse is what a host has on its disk, in bytes.
type DiskUse struct {
	Total int64
	// Largest is the size of its largest file, which is about that of its largest object.
	Largest int64
}

// DiskUse reads the size of every file, so it takes time.
func (p *Process) DiskUse() (use DiskUse) {
	// Files come and go meanwhile, so errors are passed over.
	_ = filepath.WalkDir(p.disk, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // See above.
		}
		if info, err := entry.Info(); err == nil {
			use.Total += info.Size()
			use.Largest = max(use.Largest, info.Size())
		}
		return nil
	})
	return use
}
