package deploy

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// fixture is a Service whose cluster only records what it is asked.
type fixture struct {
	*Service
	catalog *catalogtest.Catalog
	steps   []string
	noted   uint64
	// onCheck runs during the check, and its error is the check's.
	onCheck func() error
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{catalog: catalogtest.New(t), onCheck: func() error { return nil }}
	f.Service = New(Config{
		Catalog:   f.catalog.Catalog,
		MaxBundle: 1 << 10,
		Check: func(context.Context, *catalog.Manifest) (workerd.Startup, error) {
			f.note("check")
			return workerd.Startup{}, f.onCheck()
		},
		Prestart:    func(context.Context, catalog.WorkerKey, []catalog.Traffic) { f.note("prestart") },
		PrestartNew: func(context.Context, catalog.WorkerKey, []catalog.Traffic) { f.note("prestart") },
		Supersede: func(_ context.Context, worker catalog.WorkerKey) {
			f.note("supersede " + worker.Name())
		},
		MoveAlarms: func(context.Context, catalog.WorkerKey, catalog.WorkerKey, string) error {
			f.note("move alarms")
			return nil
		},
	})
	return f
}

// note records a step, after "commit" if the catalog has changed since the last.
func (f *fixture) note(steps ...string) {
	if number := f.catalog.Snapshot().Number; number != f.noted {
		f.noted = number
		f.steps = append(f.steps, "commit")
	}
	f.steps = append(f.steps, steps...)
}

func (f *fixture) deploy(name string, u Upload) (Published, error) {
	f.note()
	f.steps = nil
	defer f.note()
	u.Manifest.Modules = []catalog.Module{{Name: "index.js", Content: catalog.Content{Data: []byte("code")}}}
	return f.Upload(context.Background(), f.catalog.KeyOf(name), Author{}, &u, true)
}

func (f *fixture) expect(t *testing.T, name string, u Upload, steps ...string) Published {
	t.Helper()
	published, err := f.deploy(name, u)
	if err != nil || !slices.Equal(f.steps, steps) {
		t.Fatalf("got %q (%v), want %q", f.steps, err, steps)
	}
	return published
}

var withClass = Upload{Classes: []DeclaredClass{{Name: "Room", State: "created"}}}

func TestInstancesStartBeforeTheCommitAndHostsMoveAfterIt(t *testing.T) {
	f := newFixture(t)
	f.expect(t, "plain", Upload{}, "check", "commit", "prestart")
	f.expect(t, "plain", Upload{}, "check", "prestart", "commit")
	f.expect(t, "chat", withClass, "check", "commit", "supersede chat", "prestart")
	f.expect(t, "chat", withClass, "check", "prestart", "commit", "supersede chat")
}

func TestAFailedCheckLeavesTheLiveVersion(t *testing.T) {
	f := newFixture(t)
	live := f.expect(t, "plain", Upload{}, "check", "commit", "prestart")
	f.onCheck = func() error { return &workerd.StartError{Message: "Uncaught Error"} }
	_, err := f.deploy("plain", Upload{})
	ref := catalog.Ref{Worker: live.Manifest.Worker, Manifest: live.Version.Manifest}
	if err == nil || apierror.Of(err).Code != apierror.CodeValidation || !f.catalog.Snapshot().Serves(ref) {
		t.Fatalf("got %v", err)
	}
}

func TestADeployThatIsOvertakenStartsOver(t *testing.T) {
	f := newFixture(t)
	f.expect(t, "plain", Upload{}, "check", "commit", "prestart")
	overtake := sync.OnceFunc(func() { f.catalog.Deploy("plain") })
	f.onCheck = func() error {
		overtake()
		return nil
	}
	if last := f.expect(t, "plain", Upload{}, "check", "commit", "prestart", "check", "prestart", "commit"); last.Version.Number != 3 {
		t.Fatalf("got version %d", last.Version.Number)
	}
}

func TestATransferStopsTheOldOwnerFirst(t *testing.T) {
	f := newFixture(t)
	old := f.expect(t, "old", withClass, "check", "commit", "supersede old", "prestart")
	taking := Upload{Classes: []DeclaredClass{{Name: "Room", State: "expecting-transfer", TransferFrom: "old"}}}
	taker := f.expect(t, "new", taking, "check", "check", "prestart", "commit", "supersede old", "move alarms",
		"commit", "supersede new", "prestart")
	if !slices.Equal(taker.Manifest.Classes, old.Manifest.Classes) {
		t.Fatalf("the class %v became %v", old.Manifest.Classes, taker.Manifest.Classes)
	}
	if f.catalog.Snapshot().Workers.Get(string(old.Manifest.Worker)).Stateful() {
		t.Fatal("the old owner still has the class")
	}
}

func TestARedeployDoesNotTakeBackAClassThatWasTransferredMeanwhile(t *testing.T) {
	f := newFixture(t)
	migrate := func(step MigrationStep) Upload {
		return Upload{Migrations: &Migrations{NewTag: "v1", Steps: []MigrationStep{step}}}
	}
	f.expect(t, "old", migrate(MigrationStep{New: []string{"Room"}}), "check", "commit", "supersede old", "prestart")
	f.onCheck = func() error {
		f.onCheck = func() error { return nil }
		_, err := f.deploy("new", migrate(MigrationStep{Transferred: []Transfer{{From: "Room", Script: "old", To: "Room"}}}))
		return err
	}
	if _, err := f.deploy("old", Upload{}); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]int{"old": 0, "new": 1} {
		if got := f.catalog.Snapshot().Workers.Get(string(f.catalog.KeyOf(name))).Classes; len(got) != want {
			t.Errorf("%s has the classes %v", name, got)
		}
	}
}
