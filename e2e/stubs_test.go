package e2e

import (
	_ "embed"
	"net/url"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/stubs.js
var stubsWorker string

const stubsSettings = `
	durableObjectNamespaces = [(className = "Thing", uniqueKey = "thing"), (className = "Plain", uniqueKey = "plain")],
	durableObjectStorage = (inMemory = void),
	bindings = [
		(name = "THINGS", durableObjectNamespace = "Thing"),
		(name = "OTHER", service = (name = "main", entrypoint = "Other")),
		(name = "LOADER", workerLoader = ()),
	],`

func TestObjectsCanBeUsedAsOnPlainWorkerd(t *testing.T) {
	t.Parallel()
	plain := startPlainWorkerd(t, stubsWorker, stubsSettings)
	c := testbed.NewCluster(t).Grow(3)
	bindingsOf := func(worker string) []object {
		return []object{
			{"name": "THINGS", "type": "durable_object_namespace", "class_name": "Thing", "script_name": "owner"},
			{"name": "OTHER", "type": "service", "service": worker, "entrypoint": "Other"},
			{"name": "LOADER", "type": "worker_loader"},
		}
	}
	c.Deploy("owner", stubsWorker, "bindings", bindingsOf("owner"),
		"migrations", object{"new_tag": "v1", "new_classes": []string{"Thing", "Plain"}})
	c.Deploy("user", stubsWorker, "bindings", bindingsOf("user"))

	uses := decode[[]string](t, plain.Get("plain").Body)
	equal(t, "there are many uses", len(uses) > 50, true)
	for _, use := range uses {
		path := "/" + url.PathEscape(use)
		want := plain.Get("plain"+path, "Run", "run-0").Body
		for _, worker := range []string{"owner", "user"} {
			// These need ctx.exports to have the class.
			if worker == "user" && strings.HasPrefix(use, "own: ") {
				continue
			}
			if got := c.Nodes[0].Get(worker+path, "Run", "run-"+worker); got.Body != want {
				t.Errorf("%s, in the class's %s:\n  workerd: %.300s\n  Hearth:  %v", use, worker, want, got)
			}
		}
	}
}
