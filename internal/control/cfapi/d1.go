package cfapi

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/control/sqltext"
)

// maxSQL keeps a transaction's statements below the 32 MiB of workerd's RPC.
const maxSQL = 24 << 20

func (a *api) routeD1() {
	const all, one = account + "/d1/database", account + "/d1/database/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindD1, handle) }
	a.route("GET "+all, rest.ReadStorage, listing(catalog.KindD1, viewDatabase))
	a.route("POST "+all, rest.WriteStorage, creating(a, catalog.KindD1, "name", viewDatabase))
	a.route("GET "+one, rest.ReadStorage, with(a.getDatabase))
	a.route("PUT "+one, rest.WriteStorage, with(a.editDatabase))
	a.route("PATCH "+one, rest.WriteStorage, with(a.editDatabase))
	a.route("DELETE "+one, rest.WriteStorage, with(a.discard))
	a.route("POST "+one+"/query", rest.WriteStorage, with(a.query("/query")))
	a.route("POST "+one+"/raw", rest.WriteStorage, with(a.query("/query?resultsFormat=ROWS_AND_COLUMNS")))
	a.route("POST "+one+"/hearth_inspect", rest.WriteStorage, with(a.query("/inspect")))
	a.route("POST "+one+"/import", rest.WriteStorage, with(a.importSQL))
	a.route("POST "+one+"/export", rest.WriteStorage, with(a.exportSQL))
	a.route("GET "+one+"/time_travel/bookmark", rest.ReadStorage, with(a.getBookmark))
	a.route("POST "+one+"/time_travel/restore", rest.WriteStorage, with(a.restoreDatabase))
	a.server.RouteWithoutToken("PUT "+sqlPath+"{grant}", a.receiveSQL)
	a.server.RouteWithoutToken("GET "+sqlPath+"{grant}", a.sendSQL)
}

type databaseView struct {
	UUID    string    `json:"uuid"`
	Name    string    `json:"name"`
	Created time.Time `json:"created_at"`
	Version string    `json:"version"`
	// Replication is always off: see editDatabase.
	Replication replicationView `json:"read_replication"`
	// These take a query, so a list lacks them.
	Size   *int64 `json:"file_size,omitempty"`
	Tables *int   `json:"num_tables,omitempty"`
}

type replicationView struct {
	Mode string `json:"mode"`
}

func viewDatabase(_ *call, r *catalog.Resource) databaseView {
	return databaseView{
		UUID:        r.ID,
		Name:        r.Name,
		Created:     r.Created,
		Version:     "production",
		Replication: replicationView{"disabled"},
	}
}

const countTables = `SELECT count(*) AS tables FROM sqlite_master
	WHERE type = 'table' AND name NOT GLOB '_cf_*' AND name NOT GLOB 'sqlite_*'`

// getDatabase leaves out the figures if the database does not answer, since deploys make this call too.
func (a *api) getDatabase(c *call, r *catalog.Resource) (any, error) {
	view := viewDatabase(c, r)
	if fields := c.URL.Query().Get("fields"); fields != "" && !strings.Contains(fields, "file_size") &&
		!strings.Contains(fields, "num_tables") {
		return view, nil
	}
	var answers []struct {
		Results []struct{ Tables int }
		Meta    importMeta
	}
	err := a.transact(c.Ctx, r, "/query", []statement{{SQL: countTables}}, &answers)
	if err == nil && len(answers) == 1 && len(answers[0].Results) == 1 {
		view.Size = &answers[0].Meta.Size
		view.Tables = &answers[0].Results[0].Tables
	}
	return view, nil
}

// editDatabase has only read replicas to set. Those cannot change a result, and Hearth has none.
func (a *api) editDatabase(c *call, r *catalog.Resource) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	fields.skip("read_replication")
	name := r.Name
	if err := fields.take("name", &name); err != nil || name != r.Name {
		return nil, apierror.Invalid("Hearth cannot rename a database. Export it, and import that into another")
	}
	return viewDatabase(c, r), fields.refuseRest("")
}

type statement struct {
	SQL    string `json:"sql"`
	Params []any  `json:"params,omitempty"`
}

// transact runs statements as one transaction, and reads the list of their results.
func (a *api) transact(
	ctx context.Context, r *catalog.Resource, target string, statements []statement, results any,
) error {
	body, _ := json.Marshal(statements)
	var answer json.RawMessage
	if err := a.askJSON(ctx, r, storageRequest(http.MethodPost, target, body), &answer); err != nil {
		return err
	}
	var failure struct{ Error string }
	if json.Unmarshal(answer, &failure) == nil {
		return apierror.New(http.StatusBadRequest, apierror.CodeSQL, "%s", failure.Error)
	}
	return json.Unmarshal(answer, results)
}

func (a *api) query(target string) resourceHandler {
	return func(c *call, r *catalog.Resource) (any, error) {
		var body struct {
			statement
			Batch []statement
		}
		if err := c.DecodeUpTo(maxSQL, "the query", &body); err != nil {
			return nil, err
		}
		var statements []statement
		for _, given := range append(body.Batch, body.statement) {
			texts := sqltext.Split(given.SQL)
			if len(texts) > 1 && len(given.Params) > 0 {
				return nil, apierror.Invalid("params go with one statement, not %d. Send them as a batch", len(texts))
			}
			for _, text := range texts {
				statements = append(statements, statement{text, given.Params})
			}
		}
		var results json.RawMessage
		return &results, a.transact(c.Ctx, r, target, rest.List(statements), &results)
	}
}
