// Package databases imports, exports and restores D1 databases.
//
// All three rest on a database's log in the store, which keeps its history. A restore gives the database an
// image of an earlier state. An export reads a scratch copy, so that the database goes on taking writes.
// A large import fills a scratch copy, in many transactions, and then gives the database that one's image.
// runtime/workerd/js/database.ts is the part that runs in the storage Worker.
package databases

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// WorkLimit bounds an import or an export. It is well within the time after which a scratch copy is collected.
	WorkLimit = 3 * time.Hour
	// tidyLimit bounds a step that is finished even if its caller has left.
	tidyLimit     = time.Minute
	deletesAtOnce = 16
)

// Service is a node's.
type Service struct {
	Catalog *catalog.Catalog
	Store   store.Store
	// Call sends a request to the storage Worker that has a database.
	Call func(context.Context, *catalog.Resource, invocation.Entry, *relay.Request) (*relay.Response, error)
}

// Database is a D1 database, or a scratch copy of one.
type Database struct {
	service  *Service
	resource *catalog.Resource
	// name is that of its object.
	name string
	log  objectlog.Log
}

// Open returns a database.
func (s *Service) Open(r *catalog.Resource) *Database { return s.object(r, r.ID) }

func (s *Service) object(r *catalog.Resource, name string) *Database {
	log := objectlog.Log{Store: s.Store, Folder: layout.DatabaseFolder(r.Account, name)}
	return &Database{service: s, resource: r, name: name, log: log}
}

// send asks the database's object to do something. Close the response.
func (d *Database) send(ctx context.Context, action string, body any) (*relay.Response, error) {
	text, _ := json.Marshal(body)
	entry := invocation.Entry{Entrypoint: "DatabaseAdmin", Props: []byte(`{"database":"` + d.name + `"}`)}
	resp, err := d.service.Call(ctx, d.resource, entry, &relay.Request{
		Method: http.MethodPost,
		Target: "/" + action,
		Host:   "storage",
		Body:   relay.NewBody(bytes.NewReader(text), int64(len(text))),
	})
	if err != nil {
		return nil, apierror.New(http.StatusServiceUnavailable, apierror.CodeInternal,
			"the database did not answer: %s", fault.Of(err).Message)
	}
	if resp.Status == http.StatusOK {
		return resp, nil
	}
	defer resp.Close()
	message, _ := io.ReadAll(io.LimitReader(resp, 4096))
	return nil, apierror.New(resp.Status, apierror.CodeSQL, "%s", message)
}

// ask is send for an answer in JSON.
func (d *Database) ask(ctx context.Context, action string, body, answer any) error {
	resp, err := d.send(ctx, action, body)
	if err != nil {
		return err
	}
	defer resp.Close()
	return json.NewDecoder(resp).Decode(answer)
}

// hold makes the database's queries wait, until release or this node's end. The database is then opened anew.
func (d *Database) hold(ctx context.Context) (release func(), _ error) {
	holding, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopWaiting := context.AfterFunc(ctx, cancel)
	resp, err := d.send(holding, "hold", nil)
	stopWaiting()
	if err != nil {
		cancel()
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer resp.Close()
		_, _ = io.Copy(io.Discard, resp)
	}()
	return func() {
		select {
		case <-ended:
		default:
			releasing, stop := context.WithTimeout(holding, tidyLimit)
			defer stop()
			// The object ends itself, so this gets no answer.
			_ = d.ask(releasing, "release", nil, new(struct{}))
		}
		cancel()
		<-ended
	}, nil
}

// position is where the database's log is now.
func (d *Database) position(ctx context.Context) (layout.Position, error) {
	files, err := d.log.State(ctx)
	return objectlog.End(files), err
}

func (d *Database) imageAt(ctx context.Context, at layout.Position) (objectlog.Image, error) {
	files, err := d.log.StateAt(ctx, at)
	if err != nil {
		return objectlog.Image{}, err
	}
	return d.log.Image(ctx, files)
}

var errMoved = apierror.New(http.StatusConflict, apierror.CodeInvalid,
	"the database moved to another node meanwhile, and is unchanged. Try again")

// replace gives an image to a database that is held, or that nothing runs. Before that, accept
// is asked about the position of its last write, after which no other can come.
func (d *Database) replace(ctx context.Context, image objectlog.Image, accept func(layout.Position) bool) (layout.Position, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyLimit)
	defer cancel()
	var last, next layout.Position
	claim, err := d.log.Claim(ctx)
	if err == nil {
		last, err = d.position(ctx)
	}
	if errors.Is(err, store.ErrConflict) || err == nil && !accept(last) {
		return next, errMoved
	}
	if err == nil {
		next, err = claim.Install(ctx, image)
	}
	if errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrMaybeWritten) {
		return next, errMoved
	}
	return next, err
}

// copyAt makes a scratch copy of the database as it was at a position. Discard that.
func (d *Database) copyAt(ctx context.Context, at layout.Position) (*Database, error) {
	image, err := d.imageAt(ctx, at)
	if err != nil {
		return nil, err
	}
	scratch := d.service.object(d.resource, d.name+"-"+catalog.NewID())
	if err := store.Put(ctx, d.log.Store, layout.ScratchMarker(scratch.log.Folder), nil); err != nil {
		return nil, err
	}
	_, err = scratch.replace(ctx, image, func(layout.Position) bool { return true })
	return scratch, err
}

// discard frees what a scratch copy takes on its node and in the store. Its marker stays, so that the collector does the rest.
func (d *Database) discard(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyLimit)
	defer cancel()
	_ = d.ask(ctx, "destroy", nil, new(struct{}))
	keys, _ := store.List(ctx, d.log.Store, d.log.Folder)
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, key := range keys {
		deletes.Go(func() error { return d.log.Store.Delete(ctx, key) })
	}
	_ = deletes.Wait()
}
