package cfapi

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/cfapi/sqltext"
	"github.com/hearth-workers/hearth/internal/control/textfile"
	"github.com/hearth-workers/hearth/internal/store"
)

// An import or an export passes through the store, so that its calls may reach different nodes.
const (
	sqlPath      = "/sql/"
	maxImport    = 256 << 20
	sqlGrantLife = time.Hour
	// statementCost stands for a statement's result, which crosses the same RPC.
	statementCost = 400
)

func (a *API) importSQL(c *call, r *catalog.Resource) (any, error) {
	var body struct{ Action, Filename string }
	if err := c.read(&body); err != nil {
		return nil, err
	}
	folder := TempFolder + r.ID + "-"
	if body.Action == "init" {
		name := catalog.NewID() + ".sql"
		return object{"success": true, "filename": name, "upload_url": c.link("http", sqlPath+issue(a, c.token, "PUT"+sqlPath, sqlGrantLife, folder+name))}, nil
	}
	if body.Action != "ingest" || strings.ContainsAny(body.Filename, `/\`) {
		return nil, invalid(`the action must be "init", or "ingest" with the filename that that gave`)
	}
	data, _, err := a.Store.Get(c.ctx, folder+body.Filename)
	if err != nil {
		return nil, invalid("the file was not uploaded: %v", err)
	}
	defer func() { _ = a.Store.Delete(c.ctx, folder+body.Filename) }()
	text, err := textfile.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(text), maxImport))
	}
	if err != nil {
		return nil, invalid("the file: %v", err)
	}
	return a.ingest(c, r, sqltext.Split(string(data)))
}

// ingest runs a file in as few transactions as its size allows.
func (a *API) ingest(c *call, r *catalog.Resource, texts []string) (any, error) {
	var total struct{ read, written, size int64 }
	began := time.Now()
	for done := 0; done < len(texts); {
		batch, size, next := []statement{{SQL: "PRAGMA defer_foreign_keys = TRUE"}}, 0, done
		for ; next < len(texts) && (next == done || size+len(texts[next]) < maxSQL); next++ {
			if size += len(texts[next]) + statementCost; !sqltext.ControlsTransaction(texts[next]) {
				batch = append(batch, statement{SQL: texts[next]})
			}
		}
		var results []struct {
			Meta struct {
				Read    int64 `json:"rows_read"`
				Written int64 `json:"rows_written"`
				Size    int64 `json:"size_after"`
			}
		}
		if err := a.transact(c.ctx, r, "/query", batch, &results); err != nil && done > 0 {
			return object{"success": false, "error": fmt.Sprintf("%v. The file is too large for one transaction, and its first %d statements were applied", err, done)}, nil
		} else if err != nil {
			return object{"success": false, "error": err.Error()}, nil
		}
		for _, result := range results {
			total.read, total.written, total.size = total.read+result.Meta.Read, total.written+result.Meta.Written, result.Meta.Size
		}
		done = next
	}
	return object{"success": true, "status": "complete", "messages": []string{}, "result": object{
		"num_queries": len(texts), "final_bookmark": "",
		"meta": object{"rows_read": total.read, "rows_written": total.written, "size_after": total.size, "duration": time.Since(began).Seconds() * 1000},
	}}, nil
}

func (a *API) receiveSQL(w http.ResponseWriter, r *http.Request) (any, error) {
	g, err := redeem[string](a, "PUT"+sqlPath, r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	release, err := a.uploadSlot(r.Context(), g.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	data, err := io.ReadAll(io.LimitReader(r.Body, maxImport+1))
	if len(data) > maxImport {
		return nil, problem(http.StatusRequestEntityTooLarge, codeTooLarge, "the file is over the limit of %d MiB. Split it", maxImport>>20)
	} else if err != nil {
		return nil, invalid("the file was cut short: %v", err)
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum(data)))
	return object{}, store.Put(r.Context(), a.Store, g.Value, data)
}

func (a *API) exportSQL(c *call, r *catalog.Resource) (any, error) {
	var body struct {
		Options struct {
			NoSchema bool     `json:"no_schema"`
			NoData   bool     `json:"no_data"`
			Tables   []string `json:"tables"`
		} `json:"dump_options"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	// workerd's D1 answers this statement with the dump, as one row.
	dump := statement{"PRAGMA miniflare_d1_export(?,?,?);", []any{body.Options.NoSchema, body.Options.NoData}}
	for _, table := range body.Options.Tables {
		dump.Params = append(dump.Params, table)
	}
	var results []struct{ Results [][]string }
	if err := a.transact(c.ctx, r, "/query", []statement{dump}, &results); err != nil {
		return object{"success": false, "error": err.Error() + " (An export may have 32 MiB. Export a larger database by --table.)"}, nil
	}
	key := TempFolder + catalog.NewID() + ".sql"
	err := store.Put(c.ctx, a.Store, key, []byte(strings.Join(results[0].Results[0], "\n")+"\n"))
	return object{"success": true, "status": "complete", "messages": []string{}, "result": object{
		"filename": r.Name + ".sql", "signed_url": c.link("http", sqlPath+issue(a, c.token, "GET"+sqlPath, sqlGrantLife, key)),
	}}, err
}

func (a *API) sendSQL(_ http.ResponseWriter, r *http.Request) (any, error) {
	g, err := redeem[string](a, "GET"+sqlPath, r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	data, _, err := a.Store.Get(r.Context(), g.Value)
	return download{body: bytes.NewReader(data), close: func() {}}, err
}
