package cfapi

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/cfapi/sqltext"
)

// maxSQL keeps a transaction's statements below the 32 MiB of workerd's RPC.
const maxSQL = 24 << 20

func (a *API) routeD1() {
	const all, one = account + "/d1/database", account + "/d1/database/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindD1, handle) }
	a.route("GET "+all, listing(catalog.KindD1, databaseView))
	a.route("POST "+all, a.create(catalog.KindD1, "name", databaseView))
	a.route("GET "+one, with(viewing(databaseView)))
	a.route("DELETE "+one, with(a.destroy))
	a.route("POST "+one+"/query", with(a.query("/query")))
	a.route("POST "+one+"/raw", with(a.query("/query?resultsFormat=ROWS_AND_COLUMNS")))
	a.route("POST "+one+"/import", with(a.importSQL))
	a.route("POST "+one+"/export", with(a.exportSQL))
	a.open("PUT "+sqlPath+"{grant}", a.receiveSQL)
	a.open("GET "+sqlPath+"{grant}", a.sendSQL)
}

func databaseView(_ *call, r *catalog.Resource) object {
	return object{"uuid": r.ID, "name": r.Name, "created_at": r.Created, "version": "production"}
}

type statement struct {
	SQL    string `json:"sql"`
	Params []any  `json:"params,omitempty"`
}

// transact runs statements as one transaction, and reads the list of their results.
func (a *API) transact(ctx context.Context, r *catalog.Resource, target string, statements []statement, results any) error {
	body, _ := json.Marshal(statements)
	var answer json.RawMessage
	if err := a.askJSON(ctx, r, storageRequest(http.MethodPost, target, body), &answer); err != nil {
		return err
	}
	var failure struct{ Error string }
	if json.Unmarshal(answer, &failure) == nil {
		return problem(http.StatusBadRequest, codeSQL, "%s", failure.Error)
	}
	return json.Unmarshal(answer, results)
}

func (a *API) query(target string) resourceHandler {
	return func(c *call, r *catalog.Resource) (any, error) {
		var body struct {
			statement
			Batch []statement
		}
		if err := readJSONUpTo(c.Body, maxSQL, "the query", &body); err != nil {
			return nil, err
		}
		var statements []statement
		for _, given := range append(body.Batch, body.statement) {
			texts := sqltext.Split(given.SQL)
			if len(texts) > 1 && len(given.Params) > 0 {
				return nil, invalid("params go with one statement, not %d. Send them as a batch", len(texts))
			}
			for _, text := range texts {
				statements = append(statements, statement{text, given.Params})
			}
		}
		var results json.RawMessage
		return &results, a.transact(c.ctx, r, target, list(statements), &results)
	}
}
