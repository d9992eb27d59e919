package cfapi

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/databases"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store"
)

// An import passes through the store, so that its calls may reach different nodes. Its folder has the
// file in numbered parts, the number of those, and the state of the job.
const (
	sqlPath      = "/sql/"
	sqlGrantLife = time.Hour
	partSize     = 4 << 20
	// answerWithin is how long a call waits for an import to end, before it has its caller ask again.
	answerWithin = 20 * time.Second
	// A running job writes its state every noteJobEvery. One that has not for jobLostAfter has died with its node.
	noteJobEvery = 5 * time.Second
	jobLostAfter = 2 * time.Minute
	pollJobEvery = 500 * time.Millisecond
)

// sqlJob is the state of an import or an export. Wrangler reads a failure from here, not from the reply's errors.
type sqlJob struct {
	Success bool   `json:"success"`
	Error   string `json:"error,omitempty"`
	// Filename and UploadURL answer the first call of an import.
	Filename  string `json:"filename,omitempty"`
	UploadURL string `json:"upload_url,omitempty"`

	Status string `json:"status,omitempty"`
	// Bookmark is what to ask again with, while the status is "active".
	Bookmark string   `json:"at_bookmark,omitempty"`
	Messages []string `json:"messages,omitzero"`
	// Result is an importResult or an exportResult.
	Result any `json:"result,omitempty"`
	// Noted is when an active job last wrote its state.
	Noted time.Time `json:"noted_at,omitzero"`
}

func completeJob(result any) sqlJob {
	return sqlJob{Success: true, Status: "complete", Messages: []string{}, Result: result}
}

func failedJob(err error) sqlJob { return sqlJob{Status: "error", Error: err.Error()} }

func activeJob(name string, percent int64) sqlJob {
	message := fmt.Sprintf("%d%% of the statements have run.", percent)
	return sqlJob{Success: true, Status: "active", Bookmark: name, Messages: []string{message}, Noted: time.Now()}
}

type importResult struct {
	Queries  int        `json:"num_queries"`
	Bookmark string     `json:"final_bookmark"`
	Meta     importMeta `json:"meta"`
}

type importMeta struct {
	databases.Meta
	Duration float64 `json:"duration"` // ms
}

// importFolder is the store's prefix for an import.
type importFolder string

func importFolderOf(r *catalog.Resource, name string) importFolder {
	return importFolder(tempFolder + r.ID + "-" + name + "/")
}

func (f importFolder) part(number int) string { return fmt.Sprintf("%s%05d", f, number) }
func (f importFolder) count() string          { return string(f) + "count" }
func (f importFolder) job() string            { return string(f) + "job.json" }

var importName = regexp.MustCompile(`^[0-9a-f]{32}\.sql$`)

func (a *api) importSQL(c *call, r *catalog.Resource) (any, error) {
	var body struct {
		Action, Filename string
		Bookmark         string `json:"current_bookmark"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	database := a.databases.Open(r)
	switch {
	case body.Action == "init":
		name := catalog.NewID() + ".sql"
		link := c.link("http", sqlPath+issue(a, c.Token, "PUT"+sqlPath, sqlGrantLife, importFolderOf(r, name)))
		return sqlJob{Success: true, Filename: name, UploadURL: link}, nil
	case body.Action == "ingest" && importName.MatchString(body.Filename):
		return a.ingest(c.Ctx, r, database, body.Filename)
	case body.Action == "poll" && importName.MatchString(body.Bookmark):
		return a.awaitJob(c.Ctx, importFolderOf(r, body.Bookmark), nil)
	}
	return nil, apierror.Invalid(
		`the action must be "init", "ingest" with the filename that that gave, or "poll" with the bookmark that that gave`)
}

func (a *api) receiveSQL(w http.ResponseWriter, r *http.Request) (any, error) {
	g, err := redeem[importFolder](a, "PUT"+sqlPath, r.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	tooLarge := apierror.New(http.StatusRequestEntityTooLarge, apierror.CodeTooLarge,
		"the file is over the limit of %d GiB. Split it", databases.MaxImport>>30)
	if r.ContentLength > databases.MaxImport {
		return nil, tooLarge
	}
	release, err := a.uploads.Take(r.Context(), g.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	sum := md5.New()
	count := 0
	for size := partSize; size == partSize; count++ {
		part := bytes.NewBuffer(make([]byte, 0, partSize+bytes.MinRead))
		_, err := part.ReadFrom(io.LimitReader(io.TeeReader(r.Body, sum), partSize))
		size = part.Len()
		switch {
		case err != nil:
			return nil, apierror.Invalid("the file was cut short: %v", err)
		case count*partSize+size > databases.MaxImport:
			return nil, tooLarge
		}
		if err := store.Put(r.Context(), a.Store, g.Value.part(count), part.Bytes()); err != nil {
			return nil, err
		}
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum.Sum(nil)))
	return rest.Empty{}, store.Put(r.Context(), a.Store, g.Value.count(), fmt.Append(nil, count))
}

// uploadedFile reads the parts in an importFolder.
type uploadedFile struct {
	ctx         context.Context
	store       store.Store
	folder      importFolder
	next, count int
	part        bytes.Reader
}

func (f *uploadedFile) Read(p []byte) (int, error) {
	for ; f.part.Len() == 0 && f.next < f.count; f.next++ {
		data, _, err := f.store.Get(f.ctx, f.folder.part(f.next))
		if err != nil {
			return 0, fmt.Errorf("reading the uploaded file: %w", err)
		}
		f.part.Reset(data)
	}
	return f.part.Read(p)
}

// ingest begins an import, unless that has been done, and waits for a while. The import goes on if its caller leaves.
func (a *api) ingest(ctx context.Context, r *catalog.Resource, database *databases.Database, name string) (any, error) {
	folder := importFolderOf(r, name)
	text, _, err := a.Store.Get(ctx, folder.count())
	var count int
	if err != nil || json.Unmarshal(text, &count) != nil {
		return nil, apierror.Invalid("the file was not uploaded: %v", err)
	}
	release, err := a.transfers.Take(ctx, r.Account)
	if err != nil {
		return nil, err
	}
	state, _ := json.Marshal(activeJob(name, 0))
	if err := store.Create(ctx, a.Store, folder.job(), state); err != nil {
		release()
		if errors.Is(err, store.ErrConflict) {
			return a.awaitJob(ctx, folder, nil)
		}
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer release()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), databases.WorkLimit)
		defer cancel()
		open := func() io.Reader { return &uploadedFile{ctx: ctx, store: a.Store, folder: folder, count: count} }
		a.runImport(ctx, database, open, folder, name)
		close(ended)
		for number := range count {
			_ = a.Store.Delete(ctx, folder.part(number))
		}
	}()
	return a.awaitJob(ctx, folder, ended)
}

func (a *api) runImport(ctx context.Context, database *databases.Database, open func() io.Reader, folder importFolder, name string) {
	note := func(job sqlJob) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), jobLostAfter)
		defer cancel()
		state, _ := json.Marshal(job)
		if err := store.Put(ctx, a.Store, folder.job(), state); err != nil {
			a.Log.Warn("cannot write the state of an import", "error", err)
		}
	}
	var percent atomic.Int64
	outcome := make(chan sqlJob)
	go func() {
		began := time.Now()
		done, err := database.Import(ctx, open, func(share float64) { percent.Store(int64(100 * share)) })
		if err != nil {
			outcome <- failedJob(err)
			return
		}
		meta := importMeta{Meta: done.Meta, Duration: time.Since(began).Seconds() * 1000}
		outcome <- completeJob(importResult{Queries: done.Statements, Bookmark: done.Bookmark, Meta: meta})
	}()
	for {
		select {
		case job := <-outcome:
			note(job)
			return
		case <-time.After(noteJobEvery):
			note(activeJob(name, percent.Load()))
		}
	}
}

// awaitJob returns an import's state once that has ended, or after answerWithin. ended is nil unless it runs on this node.
func (a *api) awaitJob(ctx context.Context, folder importFolder, ended <-chan struct{}) (job sqlJob, _ error) {
	for began := time.Now(); time.Since(began) < answerWithin; {
		select {
		case <-ended:
			ended = nil
		case <-time.After(pollJobEvery):
		case <-ctx.Done():
			return job, ctx.Err()
		}
		state, _, err := a.Store.Get(ctx, folder.job())
		if errors.Is(err, store.ErrNotFound) {
			return job, apierror.Invalid("there is no such import")
		}
		job = sqlJob{}
		if err = errors.Join(err, json.Unmarshal(state, &job)); err != nil || job.Status != "active" {
			return job, err
		}
		if time.Since(job.Noted) > jobLostAfter {
			return failedJob(errors.New("the node that ran the import has ended. The database has either none of the file or all of it")), nil
		}
	}
	return job, nil
}
