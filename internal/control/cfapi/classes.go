package cfapi

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
)

// takeMigrations returns nil for an upload that has none.
func takeMigrations(fields fieldSet) (*deploy.Migrations, error) {
	var given fieldSet
	if err := fields.take("migrations", &given); err != nil || given == nil {
		return nil, err
	}
	var m deploy.Migrations
	var steps []fieldSet
	err := cmp.Or(given.take("old_tag", &m.OldTag), given.take("new_tag", &m.NewTag), given.take("steps", &steps))
	// The API also takes one step's fields beside the tags.
	for _, fields := range append(steps, given) {
		var step deploy.MigrationStep
		err = cmp.Or(err,
			fields.take("new_classes", &step.New),
			fields.take("new_sqlite_classes", &step.NewSQLite),
			fields.take("deleted_classes", &step.Deleted),
			fields.take("renamed_classes", &step.Renamed),
			fields.take("transferred_classes", &step.Transferred),
			fields.refuseRest("migrations."),
		)
		m.Steps = append(m.Steps, step)
	}
	return &m, err
}

// takeExports reads the Durable Object classes and Workflows that an upload declares.
func takeExports(metadata fieldSet, u *deploy.Upload) error {
	var exports map[string]fieldSet
	if err := metadata.take("exports", &exports); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(exports)) {
		fields := exports[name]
		var kind string
		err := fields.take("type", &kind)
		switch kind {
		case "worker":
			fields.skip("state")
		case "workflow":
			workflow := catalog.Workflow{Class: name}
			if err = fields.take("name", &workflow.Name); err == nil {
				workflow.Settings, err = takeWorkflowSettings(fields)
			}
			u.Manifest.Workflows = append(u.Manifest.Workflows, workflow)
		case "durable-object":
			class := deploy.DeclaredClass{Name: name, State: "created"}
			var storage string
			err = cmp.Or(
				fields.take("state", &class.State),
				fields.take("storage", &storage),
				fields.take("renamed_to", &class.RenamedTo),
				fields.take("transfer_from", &class.TransferFrom),
			)
			// The deploy of that Worker makes the transfer, and names this one.
			fields.skip("transferred_to")
			class.SQLite = storage == "sqlite"
			if !slices.Contains(deploy.ClassStates, class.State) || !slices.Contains([]string{"", "sqlite", "legacy-kv"}, storage) {
				return apierror.Rejected("exports.%.200s has the state %.40q and the storage %.40q, which Hearth does not know", name, class.State, storage)
			}
			u.Classes = append(u.Classes, class)
		}
		if err = cmp.Or(err, fields.refuseRest("exports."+name+".")); err != nil {
			return err
		}
	}
	return nil
}

type classView struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Script string `json:"script"`
	Class  string `json:"class"`
	SQLite bool   `json:"use_sqlite"`
}

func listClasses(c *call) (any, error) {
	var all []classView
	for _, r := range c.Snapshot.Resources.Prefix(c.Token.Account + "/" + string(catalog.KindClass) + "/") {
		script := catalog.WorkerKey(r.Owner).Name()
		all = append(all, classView{ID: r.ID, Name: script + "_" + r.Name, Script: script, Class: r.Name, SQLite: r.SQLite})
	}
	return page(c, all), nil
}
