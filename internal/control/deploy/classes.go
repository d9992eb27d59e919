package deploy

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// Migrations are those of a Worker's Durable Object migrations that it has not had yet.
type Migrations struct {
	// OldTag is that of the last one that it has had, and NewTag that of the last one here.
	OldTag, NewTag string
	Steps          []MigrationStep
}

// MigrationStep is one migration.
type MigrationStep struct {
	New, NewSQLite, Deleted []string
	Renamed                 []Rename
	Transferred             []Transfer
}

// Rename gives a class another name.
type Rename struct{ From, To string }

// Transfer takes a class, with its objects, from another Worker.
type Transfer struct {
	From   string `json:"from"`
	Script string `json:"from_script"`
	To     string `json:"to"`
}

// DeclaredClass is a class in a config's "exports", which say what is to be, not what to do.
type DeclaredClass struct {
	Name string
	// State is one of ClassStates.
	State  string
	SQLite bool
	// RenamedTo is a class's name, and TransferFrom a Worker's.
	RenamedTo, TransferFrom string
}

// ClassStates are those that a class can be declared with.
var ClassStates = []string{"created", "deleted", "renamed", "expecting-transfer", "transferred"}

// planClasses gives a version its classes: the Worker's, with the changes that the upload asks for.
func (u *Upload) planClasses(base basis, m *catalog.Manifest) error {
	plan := classPlan{snapshot: base.snapshot, worker: m.Worker, classes: currentClasses(base.snapshot, m.Worker)}
	if base.worker != nil {
		m.Migration = base.worker.Migration
	}
	if given := u.Migrations; given != nil {
		if given.OldTag != m.Migration {
			return apierror.New(http.StatusPreconditionFailed, apierror.CodeMigration,
				"the Worker's last migration is %q, and the upload follows %.200q. Deploy again", m.Migration, given.OldTag)
		}
		for _, step := range given.Steps {
			if err := plan.apply(step); err != nil {
				return err
			}
		}
		m.Migration = given.NewTag
	}
	if err := plan.declare(u.Classes); err != nil {
		return err
	}
	m.Classes = plan.classes
	slices.SortFunc(m.Classes, func(a, b catalog.Class) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

// currentClasses returns a Worker's classes, sorted by name.
func currentClasses(s *catalog.Snapshot, key catalog.WorkerKey) (classes []catalog.Class) {
	for r := range s.Owned(key.Account(), catalog.KindClass, string(key)) {
		classes = append(classes, catalog.Class{ID: r.ID, Name: r.Name, SQLite: r.SQLite})
	}
	return classes
}

// classPlan is a Worker's classes, as an upload changes them.
type classPlan struct {
	snapshot *catalog.Snapshot
	worker   catalog.WorkerKey
	classes  []catalog.Class
}

func (p *classPlan) index(name string) int {
	return slices.IndexFunc(p.classes, func(c catalog.Class) bool { return c.Name == name })
}

func (p *classPlan) has(name string) bool { return p.index(name) >= 0 }

func (p *classPlan) add(class catalog.Class) error {
	if class.Name == "" || len(class.Name) > maxName || p.has(class.Name) {
		return apierror.Rejected("a migration makes the class %.200q, which is there already or is no name. "+
			"Give a new migration a new tag, and keep the old ones", class.Name)
	}
	p.classes = append(p.classes, class)
	return nil
}

func (p *classPlan) remove(name string) (catalog.Class, error) {
	at := p.index(name)
	if at < 0 {
		return catalog.Class{}, apierror.Rejected(
			"a migration renames or deletes the class %.200q, which the Worker does not have", name)
	}
	class := p.classes[at]
	p.classes = slices.Delete(p.classes, at, at+1)
	return class, nil
}

func (p *classPlan) rename(r Rename) error {
	class, err := p.remove(r.From)
	if err != nil {
		return err
	}
	class.Name = r.To
	return p.add(class)
}

func (p *classPlan) transfer(t Transfer) error {
	account := p.worker.Account()
	r := p.snapshot.Named(account, catalog.KindClass, string(catalog.KeyOf(account, t.Script)), t.From)
	if r == nil || r.Owner == string(p.worker) {
		return apierror.Rejected(
			"a migration transfers the class %.200q from %.300q, which is not another Worker that has it", t.From, t.Script)
	}
	return p.add(catalog.Class{ID: r.ID, Name: t.To, SQLite: r.SQLite})
}

// apply returns the first error of the step.
func (p *classPlan) apply(step MigrationStep) (err error) {
	for _, name := range step.New {
		err = cmp.Or(err, p.add(catalog.Class{ID: catalog.NewID(), Name: name}))
	}
	for _, name := range step.NewSQLite {
		err = cmp.Or(err, p.add(catalog.Class{ID: catalog.NewID(), Name: name, SQLite: true}))
	}
	for _, r := range step.Renamed {
		err = cmp.Or(err, p.rename(r))
	}
	for _, t := range step.Transferred {
		err = cmp.Or(err, p.transfer(t))
	}
	for _, name := range step.Deleted {
		_, missing := p.remove(name)
		err = cmp.Or(err, missing)
	}
	return err
}

// declare brings the plan in line with declared classes. Renames and transfers come first, since
// a class that one of them yields is also declared as created, and must not be made afresh.
func (p *classPlan) declare(declared []DeclaredClass) error {
	var moves, rest MigrationStep
	for _, class := range declared {
		exists := p.has(class.Name)
		switch {
		case class.State == "created" && class.SQLite:
			rest.NewSQLite = append(rest.NewSQLite, class.Name)
		case class.State == "created":
			rest.New = append(rest.New, class.Name)
		case class.State == "deleted" && exists:
			rest.Deleted = append(rest.Deleted, class.Name)
		case class.State == "renamed" && exists:
			moves.Renamed = append(moves.Renamed, Rename{From: class.Name, To: class.RenamedTo})
		case class.State == "expecting-transfer" && !exists:
			moves.Transferred = append(moves.Transferred, Transfer{
				From:   class.Name,
				Script: class.TransferFrom,
				To:     class.Name,
			})
		case class.State == "transferred" && exists:
			return apierror.Rejected(
				`deploy the Worker that takes the class %q first, with the state "expecting-transfer"`, class.Name)
		}
	}
	if err := p.apply(moves); err != nil {
		return err
	}
	rest.New = slices.DeleteFunc(rest.New, p.has)
	rest.NewSQLite = slices.DeleteFunc(rest.NewSQLite, p.has)
	return p.apply(rest)
}

// takeClasses deploys other Workers without the classes that a version is about to have. The
// catalog names them as the owners until that version is live, so a deploy that fails can be repeated.
//
// Owners are read from the snapshot that the version was planned on. In a later one, a class that
// this Worker has just given away would look like one that it is about to take.
func (s *Service) takeClasses(ctx context.Context, planned *catalog.Snapshot, by Author, m *catalog.Manifest) error {
	for _, class := range m.Classes {
		r := planned.Resource(m.Worker.Account(), catalog.KindClass, class.ID)
		if r == nil || r.Owner == string(m.Worker) {
			continue
		}
		if by.Reach.IsLimited() {
			return apierror.Rejected("transferring the class %q changes another Worker. Use a token that is for all Workers", class.Name)
		}
		owner := catalog.WorkerKey(r.Owner)
		dropClass := func(source *catalog.Manifest) {
			source.Classes = slices.DeleteFunc(source.Classes, func(other catalog.Class) bool { return other.ID == class.ID })
		}
		if err := s.amend(ctx, request{
			worker:         owner,
			author:         by,
			trigger:        "transfer",
			givesClassAway: true,
		}, dropClass); err != nil {
			return err
		}
		if err := s.config.MoveAlarms(context.WithoutCancel(ctx), owner, m.Worker, class.ID); err != nil {
			return err
		}
	}
	return nil
}

// recordState makes a version's classes and Workflows the Worker's. A class that it lacks is deleted, with its objects.
func recordState(tx *catalog.Tx, m *catalog.Manifest) error {
	if err := recordClasses(tx, m); err != nil {
		return err
	}
	if err := recordWorkflows(tx, m); err != nil {
		return err
	}
	return tx.EditWorker(m.Worker, func(w *catalog.Worker) error {
		w.Migration = m.Migration
		return nil
	})
}

func recordClasses(tx *catalog.Tx, m *catalog.Manifest) error {
	if slices.Equal(currentClasses(tx.Snapshot, m.Worker), m.Classes) {
		return nil
	}
	account := m.Worker.Account()
	for _, r := range slices.Collect(tx.Owned(account, catalog.KindClass, string(m.Worker))) {
		tx.DeleteResource(r)
	}
	for _, class := range m.Classes {
		err := tx.PutResource(&catalog.Resource{
			Account: account,
			Kind:    catalog.KindClass,
			ID:      class.ID,
			Name:    class.Name,
			Owner:   string(m.Worker),
			SQLite:  class.SQLite,
		})
		if err != nil {
			return err
		}
	}
	return nil
}
