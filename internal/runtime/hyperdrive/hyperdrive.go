// Package hyperdrive connects a Worker's database driver to PostgreSQL or MySQL. The node does the
// TLS and logs in, so the password never reaches the Worker. From then on it only passes bytes: each
// of the Worker's connections is one to the database, with no pooling and no cache.
package hyperdrive

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// HostSuffix, after a config's ID, is the hostname that its bindings connect to. See workerd/js/hyperdrive.ts.
const HostSuffix = ".hyperdrive.local"

const (
	// loginTimeout bounds the wait for a free connection, and then the login.
	loginTimeout = 15 * time.Second
	// halfOpenFor is how long one side may go on after the other has closed.
	halfOpenFor = 5 * time.Second
	// maxLoginMessage bounds a message that comes before the login is over.
	maxLoginMessage = 64 << 10
)

// Databases makes a node's connections to them.
type Databases struct {
	// Dial refuses the addresses that Workers may not reach.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	mu     sync.Mutex
	limits map[limitKey]*limit
}

// limitKey has the limit in it, so that a change takes effect at once.
type limitKey struct {
	config      string
	connections int
}

// limit is kept for as long as it has users, who have a connection or wait for one.
type limit struct {
	slots *semaphore.Weighted
	users int
}

// origin is a database, with all that it takes to log in.
type origin struct {
	catalog.Database
	password string
	dial     func(ctx context.Context, address string) (net.Conn, error)
}

func (o origin) address() string { return net.JoinHostPort(o.Host, strconv.Itoa(o.Port)) }

// tlsConfig checks the certificate against the system's roots in every sslmode, as Cloudflare does.
func (o origin) tlsConfig() *tls.Config { return &tls.Config{ServerName: o.Host} }

// allowsPlain reports whether a database that has no TLS may be used without: only on a private network, and with no sslmode.
func (o origin) allowsPlain(conn net.Conn) bool {
	to, err := netip.ParseAddrPort(conn.RemoteAddr().String())
	return !o.Verify && !o.Require && err == nil && (to.Addr().IsPrivate() || to.Addr().IsLoopback())
}

var errNoTLS = errors.New("the database has no TLS. Turn that on; only a private address may do without, and only with no sslmode")

// Check logs in to a database, and out again.
func (d *Databases) Check(ctx context.Context, database catalog.Database, password string) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	o := origin{Database: database, password: password, dial: d.Dial}
	if database.IsMySQL() {
		return checkMySQL(ctx, o)
	}
	return checkPostgres(ctx, o)
}

// driver is the Worker's end of a connection.
type driver struct {
	io.Reader
	io.Writer
}

// Serve answers a driver until either side closes. What fails, it tells the driver in the database's own protocol.
func (d *Databases) Serve(config *catalog.Resource, password string, conn net.Conn, in io.Reader) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), loginTimeout)
	defer cancel()
	// The driver has a moment longer, so that it can be told of a timeout.
	_ = conn.SetDeadline(time.Now().Add(loginTimeout + time.Second))

	o := origin{Database: config.Database(), password: password, dial: d.Dial}
	key := limitKey{config.ID, o.Connections}
	slots := d.use(key)
	defer d.leave(key)
	hasSlot := false
	takeSlot := func() error {
		if hasSlot = slots.Acquire(ctx, 1) == nil; !hasSlot {
			return fmt.Errorf("all %d connections are in use. Raise origin_connection_limit, or close them sooner",
				o.Connections)
		}
		return nil
	}
	begin := beginPostgres
	if o.IsMySQL() {
		begin = beginMySQL
	}
	if server := begin(ctx, o, driver{in, conn}, takeSlot); server != nil {
		_ = conn.SetDeadline(time.Time{})
		_ = server.SetDeadline(time.Time{})
		relay.Join(conn, in, server, server, halfOpenFor)
		_ = server.Close()
	}
	if hasSlot {
		slots.Release(1)
	}
}

func (d *Databases) use(key limitKey) *semaphore.Weighted {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.limits == nil {
		d.limits = map[limitKey]*limit{}
	}
	if d.limits[key] == nil {
		d.limits[key] = &limit{slots: semaphore.NewWeighted(int64(key.connections))}
	}
	d.limits[key].users++
	return d.limits[key].slots
}

func (d *Databases) leave(key limitKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limits[key].users--
	if d.limits[key].users == 0 {
		delete(d.limits, key)
	}
}
