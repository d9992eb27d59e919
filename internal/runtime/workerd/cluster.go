package workerd

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// Cluster is how a host joins its group, which workerd calls a cluster.
type Cluster struct {
	// Connect is called once there is a process, before it has its config. The network is nil if it shares the machine's.
	Connect func(*sandbox.Network) (Connections, error)
	// Gate holds back all that the process says to the node, but for its logs and its answers to pings.
	Gate *gate.Gate
	// Secret is what the group's hosts share.
	Secret string
	// StopWithin is how long it may take to give up its objects and exit.
	StopWithin time.Duration
	// LocationHints is set if a location hint could lead to another data center.
	LocationHints bool
}

// Connections is where a host finds its bucket, and is found by the others of its group.
type Connections struct {
	// Endpoint, Bucket and AccessKey reach the S3 gateway.
	Endpoint, Bucket, AccessKey string
	// Bind is where it listens. Advertise, if it is set, is what the others dial in its place.
	Bind, Advertise string
}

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

// connect tells the process's owner of its network, and returns the process's settings for the group.
func (p *Process) connect(ctx context.Context, cluster *Cluster) (func(schema.ClusterConfig) error, error) {
	if p.network != nil {
		if err := p.network.Open(ctx); err != nil {
			return nil, err
		}
	}
	p.gate.Store(cluster.Gate)
	connections, err := cluster.Connect(p.network)
	return func(out schema.ClusterConfig) error {
		out.SetStopTimeoutMs(uint32(cluster.StopWithin.Milliseconds()))
		return connections.fill(out, cluster.Secret)
	}, err
}

func (c Connections) fill(out schema.ClusterConfig, secret string) error {
	if c.Advertise != "" {
		if err := out.SetAdvertise(c.Advertise); err != nil {
			return err
		}
	}
	return errors.Join(
		out.SetBucket("s3://"+c.Bucket),
		setTexts(out.NewBucketOptions,
			"aws_endpoint="+c.Endpoint,
			"aws_region=auto",
			"aws_access_key_id="+c.AccessKey,
			"aws_secret_access_key=unused",
		),
		out.SetAddress(c.Bind),
		out.SetKey(secret),
	)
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
