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
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/cfapi/sqltext"
	"github.com/hearth-workers/hearth/internal/control/rest"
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

// sqlJob is the state of an import or an export. Wrangler reads a failure from here, not from the reply's errors.
type sqlJob struct {
	Success bool   `json:"success"`
	Error   string `json:"error,omitempty"`
	// Filename and UploadURL answer the first call of an import.
	Filename  string `json:"filename,omitempty"`
	UploadURL string `json:"upload_url,omitempty"`

	Status   string   `json:"status,omitempty"`
	Messages []string `json:"messages,omitzero"`
	// Result is an importResult or an exportResult.
	Result any `json:"result,omitempty"`
}

func completeJob(result any) sqlJob {
	return sqlJob{Success: true, Status: "complete", Messages: []string{}, Result: result}
}

type importResult struct {
	Queries  int        `json:"num_queries"`
	Bookmark string     `json:"final_bookmark"`
	Meta     importMeta `json:"meta"`
}

type importMeta struct {
	Read     int64   `json:"rows_read"`
	Written  int64   `json:"rows_written"`
	Size     int64   `json:"size_after"`
	Duration float64 `json:"duration"` // ms
}

type exportResult struct {
	Filename string `json:"filename"`
	URL      string `json:"signed_url"`
}

func (a *api) importSQL(c *call, r *catalog.Resource) (any, error) {
	var body struct{ Action, Filename string }
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	folder := tempFolder + r.ID + "-"
	if body.Action == "init" {
		name := catalog.NewID() + ".sql"
		link := c.link("http", sqlPath+issue(a, c.Token, "PUT"+sqlPath, sqlGrantLife, folder+name))
		return sqlJob{Success: true, Filename: name, UploadURL: link}, nil
	}
	if body.Action != "ingest" || strings.ContainsAny(body.Filename, `/\`) {
		return nil, apierror.Invalid(`the action must be "init", or "ingest" with the filename that that gave`)
	}
	data, _, err := a.Store.Get(c.Ctx, folder+body.Filename)
	if err != nil {
		return nil, apierror.Invalid("the file was not uploaded: %v", err)
	}
	defer func() { _ = a.Store.Delete(c.Ctx, folder+body.Filename) }()
	text, err := textfile.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(text), maxImport))
	}
	if err != nil {
		return nil, apierror.Invalid("the file: %v", err)
	}
	return a.ingest(c, r, sqltext.Split(string(data)))
}

// ingest runs a file in as few transactions as its size allows.
func (a *api) ingest(c *call, r *catalog.Resource, texts []string) (any, error) {
	var total importMeta
	began := time.Now()
	for done := 0; done < len(texts); {
		batch := []statement{{SQL: "PRAGMA defer_foreign_keys = TRUE"}}
		size := 0
		next := done
		for ; next < len(texts) && (next == done || size+len(texts[next]) < maxSQL); next++ {
			size += len(texts[next]) + statementCost
			if !sqltext.ControlsTransaction(texts[next]) {
				batch = append(batch, statement{SQL: texts[next]})
			}
		}
		var results []struct{ Meta importMeta }
		err := a.transact(c.Ctx, r, "/query", batch, &results)
		if err != nil && done > 0 {
			return sqlJob{
				Error: fmt.Sprintf("%v. The file is too large for one transaction, and its first %d statements were applied",
					err, done),
			}, nil
		}
		if err != nil {
			return sqlJob{Error: err.Error()}, nil
		}
		for _, result := range results {
			total.Read += result.Meta.Read
			total.Written += result.Meta.Written
			total.Size = result.Meta.Size
		}
		done = next
	}
	total.Duration = time.Since(began).Seconds() * 1000
	return completeJob(importResult{Queries: len(texts), Meta: total}), nil
}

func (a *api) receiveSQL(w http.ResponseWriter, r *http.Request) (any, error) {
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
		return nil, apierror.New(http.StatusRequestEntityTooLarge, apierror.CodeTooLarge,
			"the file is over the limit of %d MiB. Split it", maxImport>>20)
	}
	if err != nil {
		return nil, apierror.Invalid("the file was cut short: %v", err)
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum(data)))
	return rest.Empty{}, store.Put(r.Context(), a.Store, g.Value, data)
}

func (a *api) exportSQL(c *call, r *catalog.Resource) (any, error) {
	var body struct {
		Options struct {
			NoSchema bool     `json:"no_schema"`
			NoData   bool     `json:"no_data"`
			Tables   []string `json:"tables"`
		} `json:"dump_options"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	// workerd's D1 answers this statement with the dump, as one row.
	dump := statement{"PRAGMA miniflare_d1_export(?,?,?);", []any{body.Options.NoSchema, body.Options.NoData}}
	for _, table := range body.Options.Tables {
		dump.Params = append(dump.Params, table)
	}
	var results []struct{ Results [][]string }
	if err := a.transact(c.Ctx, r, "/query", []statement{dump}, &results); err != nil {
		return sqlJob{Error: err.Error() + " (An export may have 32 MiB. Export a larger database by --table.)"}, nil
	}
	key := tempFolder + catalog.NewID() + ".sql"
	err := store.Put(c.Ctx, a.Store, key, []byte(strings.Join(results[0].Results[0], "\n")+"\n"))
	link := c.link("http", sqlPath+issue(a, c.Token, "GET"+sqlPath, sqlGrantLife, key))
	return completeJob(exportResult{Filename: r.Name + ".sql", URL: link}), err
}

func (a *api) sendSQL(_ http.ResponseWriter, r *http.Request) (any, error) {
	g, err := redeem[string](a, "GET"+sqlPath, r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	data, _, err := a.Store.Get(r.Context(), g.Value)
	return rest.Download{Body: bytes.NewReader(data)}, err
}
