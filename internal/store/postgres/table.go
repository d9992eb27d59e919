package postgres

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

const (
	defaultTable = "hearth_store"
	// tableFormat is the comment on the table, and the version of its columns and of its use of the bucket.
	tableFormat = "Hearth store, table format 1"
)

// table has the statements for one.
type table struct {
	// name is quoted.
	name string
	// define makes the table, unless another node has just done so.
	define string
	// Each read yields at least one row, whose first column says whether the server is a standby.
	get, scan, skim, unnamed string
	// getSeveral is for a connection that has just committed, and so is no standby's.
	getSeveral string
	// Each change yields the row's object if it has happened, and otherwise nothing.
	put, create, swap, delete, deleteIf string
}

// Keys are bytes, so that they sort as on any other store, whatever the database's locale and encoding.
// No key of a store begins with a dot. Such rows are this package's own, and listings leave them out.
//
// A lease's row is rewritten each second. No indexed column changes then, so PostgreSQL reuses the room by itself.
// Logs are written and soon deleted, so the table is vacuumed by a count of dead rows, however large it is. It is never
// truncated, which would lock it. A commit of up to a page stays in its row, and is not compressed.
const definition = `
	SELECT pg_advisory_xact_lock(hashtext('hearth'));
	CREATE TABLE IF NOT EXISTS {table} (
		key      bytea PRIMARY KEY,
		size     bigint NOT NULL,
		modified timestamptz NOT NULL,
		tag      text NOT NULL,
		object   text,
		value    bytea
	) WITH (
		fillfactor = 90,
		toast_tuple_target = 8160,
		vacuum_truncate = false,
		autovacuum_vacuum_scale_factor = 0.01,
		autovacuum_vacuum_threshold = 2000,
		autovacuum_vacuum_cost_limit = 2000,
		toast.vacuum_truncate = false,
		toast.autovacuum_vacuum_scale_factor = 0.01,
		toast.autovacuum_vacuum_threshold = 2000,
		toast.autovacuum_vacuum_cost_limit = 2000
	);
	ALTER TABLE {table} ALTER value SET STORAGE EXTERNAL;
	CREATE INDEX IF NOT EXISTS {index} ON {table} (object) WHERE object IS NOT NULL;
	COMMENT ON TABLE {table} IS '` + tableFormat + `'`

func newTable(name string) table {
	t := table{name: pgx.Identifier{name}.Sanitize()}
	fill := strings.NewReplacer("{table}", t.name, "{index}", pgx.Identifier{name + "_objects"}.Sanitize()).Replace
	read := func(query string) string {
		return fill(`SELECT pg_is_in_recovery(), found.* FROM (SELECT) AS one LEFT JOIN (` + query + `) AS found ON true`)
	}
	const (
		assignments = `value = $2, object = $3, size = $4, tag = $5, modified = clock_timestamp()`
		upsert      = `INSERT INTO {table} AS stored (key, value, object, size, tag, modified) VALUES ($1, $2, $3, $4, $5, clock_timestamp())
			ON CONFLICT (key) DO UPDATE
			SET value = excluded.value, object = excluded.object, size = excluded.size, tag = excluded.tag, modified = excluded.modified`
	)
	t.define = fill(definition)
	t.get = read(`SELECT value, tag, object FROM {table} WHERE key = $1`)
	// A planner that knows the limit, and expects fewer keys than that, reads and sorts the whole range.
	t.scan = read(`SELECT key, size, modified, tag FROM {table}
		WHERE key >= $1 AND key < $2 AND (key < '.' OR key >= '/') ORDER BY key LIMIT (SELECT $3::bigint)`) + ` ORDER BY key`
	// Each step looks up the next key, past the last one's folder if that has one. The limit ends the steps.
	t.skim = read(`WITH RECURSIVE skimmed AS (
			(SELECT key, size, modified, tag FROM {table} WHERE key >= $1 AND key < $2 AND (key < '.' OR key >= '/') ORDER BY key LIMIT 1)
			UNION ALL
			SELECT next.* FROM skimmed AS last,
				position($4::bytea IN substr(last.key, $5::int + 1)) AS at,
				LATERAL (SELECT key, size, modified, tag FROM {table}
					WHERE key > CASE at WHEN 0 THEN last.key ELSE substr(last.key, 1, $5 + at - 1 + length($4)) || decode('ff', 'hex') END
						AND key < $2 AND (key < '.' OR key >= '/')
					ORDER BY key LIMIT 1) AS next
		) SELECT * FROM skimmed LIMIT $3`) + ` ORDER BY key`
	t.unnamed = read(`SELECT name FROM unnest($1::text[]) AS name WHERE NOT EXISTS (SELECT FROM {table} WHERE object = name)`)
	t.getSeveral = fill(`SELECT key, value, tag FROM {table} WHERE key = ANY ($1::bytea[]) AND object IS NULL`)
	t.put = fill(upsert + ` RETURNING object`)
	t.create = fill(upsert + ` WHERE stored.tag = excluded.tag RETURNING object`)
	t.swap = fill(`UPDATE {table} SET ` + assignments + ` WHERE key = $1 AND tag IN ($5, $6) RETURNING object`)
	t.delete = fill(`DELETE FROM {table} WHERE key = $1 RETURNING object`)
	t.deleteIf = fill(`DELETE FROM {table} WHERE key = $1 AND tag = $2 RETURNING object`)
	return t
}
