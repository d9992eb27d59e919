package testbed

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// Postgres is a server with its default settings, so with fsync on.
type Postgres struct {
	*Process
	Address string

	t        T
	data     string
	settings []string
}

// NewPostgres returns a server that has the database "shop", and has not started.
func NewPostgres(t T) *Postgres {
	t.Helper()
	dir := WriteFiles(t, t.TempDir(), "password", DatabasePassword)
	p := &Postgres{t: t, Address: Address(), data: filepath.Join(dir, "data")}
	run(t, notAsRoot("initdb", "--no-sync", "--username=app", "--pwfile", filepath.Join(dir, "password"),
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", p.data), "postgresql")
	create := notAsRoot("postgres", "--single", "-F", "-D", p.data, "postgres")
	create.Stdin = strings.NewReader("CREATE DATABASE shop\n")
	run(t, create, "postgresql")
	return p
}

// Start starts the server, or starts it again. Settings are as in "--fsync=off".
func (p *Postgres) Start(settings ...string) *Postgres {
	p.t.Helper()
	p.settings = append(p.settings, settings...)
	host, port, _ := net.SplitHostPort(p.Address)
	// A server that is killed leaves this kind of shared memory in its own folder.
	args := []string{"postgres", "-D", p.data, "-h", host, "-p", port, "-k", "", "--dynamic_shared_memory_type=mmap"}
	p.Process = startDatabase(p.t, notAsRoot(append(args, p.settings...)...), "ready to accept")
	return p
}

// Crash ends the server at once, so that it must recover from its log.
func (p *Postgres) Crash() {
	p.Signal(syscall.SIGQUIT)
	p.Wait()
}

// PostgresURL is that of the database at any of the addresses.
func PostgresURL(addresses ...string) string {
	return "postgres://app:" + DatabasePassword + "@" + strings.Join(addresses, ",") + "/shop"
}

// URL is that of the server's database.
func (p *Postgres) URL() string { return PostgresURL(p.Address) }

// Query runs a statement, and returns the first column of its first row as text, if it has one.
func (p *Postgres) Query(sql string) string {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, p.URL())
	Must(p.t, err)
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	Must(p.t, err)
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

// Set changes a setting of the running server.
func (p *Postgres) Set(name, value string) {
	p.t.Helper()
	p.Query(fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value))
	p.Query("SELECT pg_reload_conf()")
	Eventually(p.t, name+" is set", func() bool { return p.Query("SHOW "+name) == value })
}

// PostgresPair is a primary and its synchronous standby.
type PostgresPair struct{ Primary, Standby *Postgres }

// StartPostgresPair returns once each commit waits for the standby.
func StartPostgresPair(t T) *PostgresPair {
	t.Helper()
	pair := &PostgresPair{
		Primary: NewPostgres(t).Start(),
		Standby: &Postgres{t: t, Address: Address(), data: filepath.Join(t.TempDir(), "data")},
	}
	pair.makeStandby()
	return pair
}

func (pair *PostgresPair) makeStandby() {
	t := pair.Primary.t
	t.Helper()
	Must(t, os.RemoveAll(pair.Standby.data))
	run(t, notAsRoot("pg_basebackup", "--dbname", pair.Primary.URL(), "--pgdata", pair.Standby.data,
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"), "postgresql")
	pair.Standby.Start()
	pair.Primary.Set("synchronous_standby_names", "*")
	// A commit that has waited shows that the standby has all that came before.
	pair.Primary.Query("CREATE TABLE mark (); DROP TABLE mark")
}

// FailOver crashes the primary and promotes the standby, which serves alone until it has been given a standby of its own.
func (pair *PostgresPair) FailOver() {
	pair.Primary.Crash()
	pair.Standby.Query("SELECT pg_promote()")
	pair.Standby.Set("synchronous_standby_names", "")
	*pair = PostgresPair{Primary: pair.Standby, Standby: pair.Primary}
	pair.makeStandby()
}

// StartPooler starts PgBouncer, which shares two connections to the server by transaction. It returns its address.
func (p *Postgres) StartPooler() string {
	p.t.Helper()
	address := Address()
	host, port, _ := net.SplitHostPort(address)
	_, serverPort, _ := net.SplitHostPort(p.Address)
	dir := WriteFiles(p.t, p.t.TempDir(), "users", `"app" "`+DatabasePassword+`"`, "pooler.ini", fmt.Sprintf(`[databases]
shop = host=%s port=%s
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
`, host, serverPort, port))
	cmd := notAsRoot("pgbouncer", "pooler.ini")
	cmd.Dir = dir
	startDatabase(p.t, cmd, "process up")
	return address
}

// OnPostgres makes the cluster use a server of its own, behind so long a round trip. Call it before any node starts.
func (c *Cluster) OnPostgres(roundTrip time.Duration) *Postgres {
	p := NewPostgres(c.T).Start()
	c.Store = p.URL()
	if roundTrip > 0 {
		c.Store = PostgresURL(startWire(c.T, Address(), p.Address, roundTrip/2).Address)
	}
	return p
}
