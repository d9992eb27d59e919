package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hearth-workers/hearth/internal/store/retry"
)

// oldestVersion is the first that has all the table's settings, as server_version_num gives it.
const oldestVersion = 12_0000

var errNoFsync = errors.New("the PostgreSQL server has fsync off, so a crash would lose acknowledged writes. Turn it on")

// server is what a server says of itself, and of the store's table.
type server struct {
	version           int
	hasFsync, vacuums bool
	// hasTable is set if there is one of the store's name. comment and isLogged describe it.
	hasTable bool
	comment  pgtype.Text
	isLogged pgtype.Bool
	// standbys counts those that follow it now, and waitsForStandby is set if a commit waits for any.
	standbys        int
	waitsForStandby bool
}

const describeServer = `SELECT pg_is_in_recovery(), current_setting('server_version_num')::int, current_setting('fsync')::bool,
		current_setting('autovacuum')::bool AND current_setting('track_counts')::bool,
		found.oid IS NOT NULL, obj_description(found.oid, 'pg_class'), found.relpersistence = 'p',
		(SELECT count(*) FROM pg_stat_replication), current_setting('synchronous_standby_names') <> ''
	FROM (SELECT) AS one LEFT JOIN pg_class AS found ON found.oid = to_regclass($1)`

func (s *Store) describeServer(ctx context.Context) (server, error) {
	fields := func(r *server) []any {
		return []any{&r.version, &r.hasFsync, &r.vacuums, &r.hasTable, &r.comment, &r.isLogged, &r.standbys, &r.waitsForStandby}
	}
	rows, err := read(ctx, s.connections, retry.ListPatience, fields, describeServer, s.table.name)
	if err != nil {
		return server{}, err
	}
	return rows[0], nil
}

// checkServer refuses a server that could lose a write, and a table that is not a store's. With create, it makes a missing table.
func (s *Store) checkServer(ctx context.Context, create bool) error {
	found, err := s.describeServer(ctx)
	switch {
	case err != nil:
		return err
	case found.version < oldestVersion:
		return fmt.Errorf("the server is PostgreSQL %d; use %d or later", found.version/1_0000, oldestVersion/1_0000)
	case !found.hasFsync:
		return errNoFsync
	case !found.vacuums:
		return errors.New("the PostgreSQL server has autovacuum or track_counts off, so the table would grow without end. Turn both on")
	case !found.hasTable && create:
		return s.createTable(ctx)
	case !found.hasTable:
		return fmt.Errorf("the database has no table %s. A node makes it as it first starts", s.table.name)
	case found.comment.String != tableFormat:
		return fmt.Errorf("the table %s has the comment %q, and not %q. It is a later release's, or another program's. "+
			"Upgrade, or name another table with ?table=", s.table.name, found.comment.String, tableFormat)
	case !found.isLogged.Bool:
		return fmt.Errorf("the table is unlogged, so a crash would empty it. Run: ALTER TABLE %s SET LOGGED", s.table.name)
	}
	return nil
}

func (s *Store) createTable(ctx context.Context) error {
	_, err := retry.Do(ctx, retry.DeletePatience, 0, func(ctx context.Context, _ func()) (retry.Ending, error) {
		return s.connections.use(ctx, s.connections.general, func(conn *pgx.Conn) error {
			return conn.PgConn().Exec(ctx, s.table.define).Close()
		})
	})
	if err != nil {
		return fmt.Errorf("making the table %s: %w", s.table.name, err)
	}
	return nil
}

// DescribeStandbys says what a failover would lose. isSafe is false if the server has standbys that may lack acknowledged writes.
func (s *Store) DescribeStandbys(ctx context.Context) (description string, isSafe bool, _ error) {
	found, err := s.describeServer(ctx)
	switch {
	case found.waitsForStandby:
		return "each commit waits for a standby", true, err
	case found.standbys > 0:
		return "no commit waits for a standby, so a failover can lose acknowledged writes. Set synchronous_standby_names", false, err
	}
	return "the server shows no standby", true, err
}
