package cfapi

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// migrations is what wrangler sends of those that the Worker has not had yet.
type migrations struct {
	Old, New string
	Steps    []migrationStep
}

type migrationStep struct {
	New, NewSQLite, Deleted []string
	Renamed                 []struct{ From, To string }
	Transferred             []transfer
}

type transfer struct {
	From   string `json:"from"`
	Script string `json:"from_script"`
	To     string `json:"to"`
}

func takeMigrations(fields fieldSet) (*migrations, error) {
	var given fieldSet
	if err := fields.take("migrations", &given); err != nil || given == nil {
		return nil, err
	}
	var m migrations
	var steps []fieldSet
	err := cmp.Or(given.take("old_tag", &m.Old), given.take("new_tag", &m.New), given.take("steps", &steps))
	// The API also takes one step's fields beside the tags.
	for _, fields := range append(steps, given) {
		var s migrationStep
		err = cmp.Or(err, fields.take("new_classes", &s.New), fields.take("new_sqlite_classes", &s.NewSQLite), fields.take("deleted_classes", &s.Deleted),
			fields.take("renamed_classes", &s.Renamed), fields.take("transferred_classes", &s.Transferred), fields.refuseRest("migrations."))
		m.Steps = append(m.Steps, s)
	}
	return &m, err
}

// classPlan is a Worker's classes, as an upload changes them.
type classPlan struct {
	c       *call
	classes []catalog.Class
}

func currentClasses(s *catalog.Snapshot, key catalog.WorkerKey) (classes []catalog.Class) {
	for r := range s.Owned(key.Account(), catalog.KindClass, string(key)) {
		classes = append(classes, catalog.Class{ID: r.ID, Name: r.Name, SQLite: r.SQLite})
	}
	return classes
}

func (p *classPlan) index(name string) int {
	return slices.IndexFunc(p.classes, func(c catalog.Class) bool { return c.Name == name })
}

func (p *classPlan) add(class catalog.Class) error {
	if class.Name == "" || len(class.Name) > maxBindingName || p.index(class.Name) >= 0 {
		return rejected("a migration makes the class %.200q, which is there already or is no name. Give a new migration a new tag, and keep the old ones", class.Name)
	}
	p.classes = append(p.classes, class)
	return nil
}

func (p *classPlan) take(name string) (class catalog.Class, err error) {
	at := p.index(name)
	if at < 0 {
		return class, rejected("a migration renames or deletes the class %.200q, which the Worker does not have", name)
	}
	class = p.classes[at]
	p.classes = slices.Delete(p.classes, at, at+1)
	return class, nil
}

func (p *classPlan) apply(s migrationStep) (err error) {
	for i, name := range slices.Concat(s.New, s.NewSQLite) {
		err = cmp.Or(err, p.add(catalog.Class{ID: catalog.NewID(), Name: name, SQLite: i >= len(s.New)}))
	}
	for _, rename := range s.Renamed {
		class, missing := p.take(rename.From)
		class.Name = rename.To
		err = cmp.Or(err, missing, p.add(class))
	}
	for _, t := range s.Transferred {
		r := p.c.snapshot.Named(p.c.token.Account, catalog.KindClass, string(catalog.KeyOf(p.c.token.Account, t.Script)), t.From)
		if r == nil || r.Owner == string(p.c.key()) {
			return rejected("a migration transfers the class %.200q from %.300q, which is not another Worker that has it", t.From, t.Script)
		}
		err = cmp.Or(err, p.add(catalog.Class{ID: r.ID, Name: t.To, SQLite: r.SQLite}))
	}
	for _, name := range s.Deleted {
		_, missing := p.take(name)
		err = cmp.Or(err, missing)
	}
	return err
}

// declare brings the plan in line with the config's "exports", which say what is to be, not what to do.
func (p *classPlan) declare(exports map[string]fieldSet, m *catalog.Manifest) error {
	var moves, rest migrationStep
	for _, name := range slices.Sorted(maps.Keys(exports)) {
		fields, kind, state, storage, to, from := maps.Clone(exports[name]), "", "created", "", "", ""
		err := fields.take("type", &kind)
		switch kind {
		case "workflow":
			workflow := catalog.Workflow{Class: name}
			if err = fields.take("name", &workflow.Name); err == nil {
				workflow.Settings, err = takeWorkflowSettings(fields)
			}
			m.Workflows = append(m.Workflows, workflow)
		case "durable-object":
			err = cmp.Or(fields.take("state", &state), fields.take("storage", &storage), fields.take("renamed_to", &to), fields.take("transfer_from", &from))
			fields.skip("transferred_to")
		}
		if err = cmp.Or(err, fields.refuseRest("exports."+name+".")); err != nil {
			return err
		}
		switch has := p.index(name) >= 0; {
		case kind != "durable-object":
		case state == "created" && storage == "sqlite":
			rest.NewSQLite = append(rest.NewSQLite, name)
		case state == "created":
			rest.New = append(rest.New, name)
		case state == "deleted" && has:
			rest.Deleted = append(rest.Deleted, name)
		case state == "renamed" && has:
			moves.Renamed = append(moves.Renamed, struct{ From, To string }{name, to})
		case state == "expecting-transfer" && !has:
			moves.Transferred = append(moves.Transferred, transfer{name, from, name})
		case state == "transferred" && has:
			return rejected(`deploy the Worker that takes the class %q first, with the state "expecting-transfer"`, name)
		}
	}
	if err := p.apply(moves); err != nil {
		return err
	}
	made := func(name string) bool { return p.index(name) >= 0 }
	rest.New, rest.NewSQLite = slices.DeleteFunc(rest.New, made), slices.DeleteFunc(rest.NewSQLite, made)
	return p.apply(rest)
}

// planClasses gives an upload its classes: the Worker's, with the changes that it asks for.
func planClasses(c *call, w *catalog.Worker, d *draft, m *catalog.Manifest) error {
	plan := classPlan{c, currentClasses(c.snapshot, c.key())}
	if w != nil {
		m.Migration = w.Migration
	}
	if given := d.migrations; given != nil {
		if given.Old != m.Migration {
			return problem(http.StatusPreconditionFailed, codeMigration, "the Worker's last migration is %q, and the upload follows %.200q. Deploy again", m.Migration, given.Old)
		}
		for _, step := range given.Steps {
			if err := plan.apply(step); err != nil {
				return err
			}
		}
		m.Migration = given.New
	}
	if err := plan.declare(d.exports, m); err != nil {
		return err
	}
	m.Classes = slices.SortedFunc(slices.Values(plan.classes), func(a, b catalog.Class) int { return cmp.Compare(a.Name, b.Name) })
	return planWorkflows(c, m)
}

// adopt makes a version's classes and Workflows the Worker's. A class that it lacks is deleted, with its objects.
func adopt(tx *catalog.Tx, m *catalog.Manifest) error {
	account := m.Worker.Account()
	if !slices.Equal(currentClasses(tx.Snapshot, m.Worker), m.Classes) {
		for _, r := range slices.Collect(tx.Owned(account, catalog.KindClass, string(m.Worker))) {
			tx.DeleteResource(r)
		}
		for _, class := range m.Classes {
			if err := tx.PutResource(&catalog.Resource{
				Account: account, Kind: catalog.KindClass, ID: class.ID, Name: class.Name, Owner: string(m.Worker), SQLite: class.SQLite,
			}); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(m.Bindings, func(b catalog.Binding) bool { return b.Type == catalog.BindRateLimit }) {
		if err := tx.RefreshStorage(account); err != nil {
			return err
		}
	}
	return cmp.Or(adoptWorkflows(tx, m), tx.EditWorker(m.Worker, func(w *catalog.Worker) error {
		w.Migration = m.Migration
		return nil
	}))
}

// release takes from other Workers the classes that a version is about to have. The
// catalog names them as the owners until it is live, so a deploy that fails can be repeated.
func (a *API) release(c *call, m *catalog.Manifest) error {
	for _, class := range m.Classes {
		r := c.snapshot.Resource(c.token.Account, catalog.KindClass, class.ID)
		if r == nil || r.Owner == string(m.Worker) {
			continue
		}
		from := catalog.WorkerKey(r.Owner)
		if err := a.amend(c, from, triggerTransfer, func(source *catalog.Manifest) {
			source.Classes = slices.DeleteFunc(source.Classes, func(other catalog.Class) bool { return other.ID == class.ID })
		}); err != nil {
			return err
		}
		if err := a.Cluster.MoveAlarms(context.WithoutCancel(c.ctx), from, m.Worker, class.ID); err != nil {
			return err
		}
	}
	return nil
}

// checkClasses stops a deployment from running code against classes that it was not written for.
func checkClasses(s *catalog.Snapshot, history *catalog.History, manifests []*catalog.Manifest) error {
	for _, m := range manifests {
		newest := len(manifests) == 1 && m.Version == history.Versions[0].ID
		if !newest && !slices.Equal(m.Classes, currentClasses(s, m.Worker)) {
			return rejected("version %s has other Durable Object classes than the Worker has now. A migration can be neither rolled back nor deployed gradually", m.Version)
		}
	}
	return nil
}

func listClasses(c *call) (any, error) {
	var all []object
	for _, r := range c.snapshot.Resources.Prefix(c.token.Account + "/" + string(catalog.KindClass) + "/") {
		script := catalog.WorkerKey(r.Owner).Name()
		all = append(all, object{"id": r.ID, "name": script + "_" + r.Name, "script": script, "class": r.Name, "use_sqlite": r.SQLite})
	}
	return page(c, all), nil
}
