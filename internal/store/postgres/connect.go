package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hearth-workers/hearth/internal/store/retry"
)

const (
	// defaultConnections is for reads and large writes, unless the URL has pool_max_conns.
	defaultConnections = 8
	// connectTimeout is for each of the URL's hosts, unless it has connect_timeout.
	connectTimeout = 3 * time.Second
	// keepConnection is long, since a new one would cost the first request after a quiet time several round trips.
	keepConnection = 24 * time.Hour
)

// connections are a store's. Small writes have their own, so that large values cannot hold up the renewal of a lease.
type connections struct {
	general, commits *pgxpool.Pool
}

var tableName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

// ownOptions matches those of a URL that connect would overrule.
var ownOptions = regexp.MustCompile(`[?&](default_query_exec_mode|client_encoding|pool_max_conn_\w+|pool_ping_timeout|` +
	`target_session_attrs=(?:read-only|standby|prefer-standby))`)

// connect returns the connections for a URL, and the table that it names. It sends nothing.
func connect(url string) (_ *connections, table string, _ error) {
	general, err := pgxpool.ParseConfig(url)
	if unreadable, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		// It would quote the URL, and this kind a piece of it too.
		unreadable.ConnString = "the URL"
		if strings.Contains(err.Error(), "failed to parse as URL") {
			err = errors.New("it is no URL. In a password or an option, write & as %26, % as %25 and a space as %20")
		}
	}
	if found := ownOptions.FindStringSubmatch(url); err == nil && found != nil {
		err = fmt.Errorf("take %s out of the URL, as Hearth must set that itself", found[1])
	}
	if err != nil {
		return nil, "", err
	}
	config := general.ConnConfig
	table = cmp.Or(config.RuntimeParams["table"], defaultTable)
	if !tableName.MatchString(table) {
		return nil, "", errors.New("the URL's table must have up to 50 small letters, digits and underscores")
	}
	delete(config.RuntimeParams, "table")
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "hearth")
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	// Of several hosts, this picks the primary.
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	config.OnNotice = noteUnreplicated
	config.DialFunc = watching(config.DialFunc)
	// A statement with a name would stay behind in a pooler's connection.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe

	if !strings.Contains(url, "pool_max_conns=") {
		general.MaxConns = defaultConnections
	}
	general.MaxConnIdleTime = keepConnection
	general.MaxConnLifetime = keepConnection
	general.MaxConnLifetimeJitter = time.Hour
	// A ping would add a round trip. A request on a connection that has died is tried again.
	general.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	commits := general.Copy()
	commits.MaxConns = commitsAtOnce
	commits.MinConns = 0
	// A transaction is then one message, which the server has read whole before it locks a row. So a node that stops
	// in the middle of sending leaves no row locked. One would be that of its lease, which others must then revoke.
	commits.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol

	c := new(connections)
	if c.general, err = pgxpool.NewWithConfig(context.Background(), general); err == nil {
		c.commits, err = pgxpool.NewWithConfig(context.Background(), commits)
	}
	return c, table, err
}

func (c *connections) close() {
	c.general.Close()
	c.commits.Close()
}

// use makes one try of a request, on a connection of a pool.
func (c *connections) use(ctx context.Context, pool *pgxpool.Pool, request func(*pgx.Conn) error) (retry.Ending, error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return endingOf(err, retry.Unsent), err
	}
	defer conn.Release()
	err = request(conn.Conn())
	isLost := conn.Conn().IsClosed()
	if isLost {
		// The pool would keep its place until the server has seen it off, which one that is silent never does.
		conn.Hijack()
	}
	if isLost && !errors.Is(context.Cause(ctx), context.Canceled) || isFromStandby(err) {
		// The server has restarted, failed over or fallen silent, so the other connections are no better.
		c.general.Reset()
		c.commits.Reset()
	}
	return endingOf(err, retry.Unknown), err
}

var errStandby = errors.New("the PostgreSQL server is a standby")

// The codes of PostgreSQL's errors, or their classes.
const (
	readOnlyTransaction = "25006"
	connectionFailure   = "08"
	operatorIntervened  = "57"
)

// notCarriedOut has the errors that pass, and after which nothing has happened: a deadlock or a failure to serialize,
// too many connections, a lock that was not to be had, and a server that is starting or stopping.
var notCarriedOut = []string{"40001", "40P01", "53300", "55P03", "57P03"}

func isFromStandby(err error) bool {
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	return errors.Is(err, errStandby) || isRefusal && refusal.Code == readOnlyTransaction
}

// endingOf sorts the error of a try. cutOff is the ending of one that the server has not answered.
func endingOf(err error, cutOff retry.Ending) retry.Ending {
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil, errors.Is(err, errNoFsync):
		return retry.Answered
	case isFromStandby(err):
		return retry.Unsent
	case !isRefusal:
		return cutOff
	case slices.Contains(notCarriedOut, refusal.Code):
		return retry.TurnedAway
	case strings.HasPrefix(refusal.Code, connectionFailure), strings.HasPrefix(refusal.Code, operatorIntervened):
		return cutOff
	}
	return retry.Answered
}

// read runs a query. Its first column says whether the server is a standby, as a pooler may lead to one, and that may lag.
// fields returns where a row's other columns go.
func read[Row any](
	ctx context.Context, c *connections, patience time.Duration, fields func(*Row) []any, query string, arguments ...any,
) (found []Row, _ error) {
	scan := func(columns pgx.CollectableRow) (row Row, _ error) {
		var isStandby bool
		err := columns.Scan(append([]any{&isStandby}, fields(&row)...)...)
		if isStandby {
			err = errStandby
		}
		return row, err
	}
	_, err := retry.Do(ctx, patience, 0, func(ctx context.Context, progress func()) (retry.Ending, error) {
		return c.use(ctx, c.general, func(conn *pgx.Conn) (err error) {
			defer socketOf(conn).watch(progress)()
			rows, _ := conn.Query(ctx, query, arguments...)
			found, err = pgx.CollectRows(rows, scan)
			return err
		})
	})
	return found, err
}

// watchedSocket tells of each read, so that a large value which keeps coming is not given up.
type watchedSocket struct {
	net.Conn
	progress atomic.Pointer[func()]
}

func watching(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &watchedSocket{Conn: conn}, nil
	}
}

func socketOf(conn *pgx.Conn) *watchedSocket {
	socket := conn.PgConn().Conn()
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	return socket.(*watchedSocket)
}

func (s *watchedSocket) watch(progress func()) (stop func()) {
	s.progress.Store(&progress)
	return func() { s.progress.Store(nil) }
}

func (s *watchedSocket) Read(p []byte) (int, error) {
	if progress := s.progress.Load(); progress != nil {
		(*progress)()
	}
	return s.Conn.Read(p)
}
