package cfapi

import (
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const (
	namespaces = account + "/workers/dispatch/namespaces"
	userScript = namespaces + "/{namespace}/scripts/{script}"
)

func (a *api) routeDispatch() {
	a.route("GET "+namespaces, rest.ReadWorkers, func(c *call) (any, error) {
		var views []namespaceView
		for _, n := range c.Snapshot.Namespaces.Prefix(c.Token.Account + "/") {
			views = append(views, viewNamespace(c, n))
		}
		return page(c, views), nil
	})
	a.route("POST "+namespaces, rest.WriteWorkers, a.putNamespace)
	a.route("PUT "+namespaces+"/{namespace}", rest.WriteWorkers, a.putNamespace)
	a.route("PATCH "+namespaces+"/{namespace}", rest.WriteWorkers, a.putNamespace)
	a.route("GET "+namespaces+"/{namespace}", rest.ReadWorkers, func(c *call) (any, error) {
		return viewNamespace(c, c.namespace), nil
	})
	a.route("DELETE "+namespaces+"/{namespace}", rest.WriteWorkers, func(c *call) (any, error) {
		return nil, c.Update(func(tx *catalog.Tx) error { return tx.DeleteNamespace(c.Token.Account, c.namespace.ID) })
	})
	a.route("GET "+namespaces+"/{namespace}/scripts", rest.ReadWorkers, listUserScripts)
	a.route("DELETE "+namespaces+"/{namespace}/scripts", rest.WriteWorkers, a.deleteUserScripts)

	a.route("PUT "+userScript, rest.WriteWorkers, a.putScript)
	a.route("DELETE "+userScript, rest.WriteWorkers, a.deleteScript)
	a.route("GET "+userScript, rest.ReadWorkers, withWorker(func(c *call, w *catalog.Worker) (any, error) {
		return userScriptView{
			Namespace:  c.namespace.Name,
			timestamps: timestamps{w.Created, w.Modified},
			Script:     viewScript(w),
		}, nil
	}))
	a.route("GET "+userScript+"/settings", rest.ReadWorkers, withWorker(a.getSettings))
	a.route("GET "+userScript+"/bindings", rest.ReadWorkers, withWorker(a.getBindings))
	a.route("GET "+userScript+"/tags", rest.ReadWorkers, withWorker(func(_ *call, w *catalog.Worker) (any, error) {
		return rest.List(w.Tags), nil
	}))
	a.route("PUT "+userScript+"/tags", rest.WriteWorkers, func(c *call) (any, error) {
		var tags []string
		if err := c.Decode(&tags); err != nil {
			return nil, err
		}
		return a.editTags(c, func([]string) []string { return tags })
	})
	a.route("PUT "+userScript+"/tags/{tag}", rest.WriteWorkers, func(c *call) (any, error) {
		return a.editTags(c, func(tags []string) []string {
			return append(without(tags, c.PathValue("tag")), c.PathValue("tag"))
		})
	})
	a.route("DELETE "+userScript+"/tags/{tag}", rest.WriteWorkers, func(c *call) (any, error) {
		return a.editTags(c, func(tags []string) []string { return without(tags, c.PathValue("tag")) })
	})
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
}

type namespaceView struct {
	ID          string `json:"namespace_id"`
	Name        string `json:"namespace_name"`
	Trusted     bool   `json:"trusted_workers"`
	ScriptCount int    `json:"script_count"`
	timestamps
}

func viewNamespace(c *call, n *catalog.Namespace) namespaceView {
	view := namespaceView{ID: n.ID, Name: n.Name, Trusted: n.Trusted, timestamps: timestamps{n.Created, n.Modified}}
	for range c.Snapshot.Workers.Keys(string(n.Key(""))) {
		view.ScriptCount++
	}
	return view
}

type userScriptView struct {
	Namespace string `json:"dispatch_namespace"`
	timestamps
	Script scriptView `json:"script"`
}

type deletedScriptsView struct {
	Deleted []idView `json:"deleted"`
	Count   int      `json:"deleted_count"`
	HasMore bool     `json:"has_more"`
}

func (a *api) putNamespace(c *call) (any, error) {
	n := catalog.Namespace{Account: c.Token.Account}
	if c.namespace != nil {
		n = *c.namespace
	}
	body := struct {
		Name    *string `json:"name"`
		Trusted *bool   `json:"trusted_workers"`
	}{&n.Name, &n.Trusted}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	err := c.Update(func(tx *catalog.Tx) error { return tx.PutNamespace(&n) })
	return viewNamespace(c, &n), err
}

// tagged returns the Workers of the path's namespace, or else of the account, that pass ?tags=a:yes,b:no.
func tagged(c *call, s *catalog.Snapshot) (workers []*catalog.Worker, err error) {
	wanted := map[string]bool{}
	for filter := range strings.SplitSeq(c.URL.Query().Get("tags"), ",") {
		if tag, ok := strings.CutSuffix(filter, ":yes"); ok {
			wanted[tag] = true
		} else if tag, ok := strings.CutSuffix(filter, ":no"); ok {
			wanted[tag] = false
		} else if filter != "" {
			return nil, apierror.Invalid("the filter %.100q must be TAG:yes or TAG:no", filter)
		}
	}
	candidates := s.Workers.Prefix(string(c.keyOf("")))
	for tag, has := range wanted {
		if has {
			candidates = s.Workers.Mentioning(string(c.keyOf("")), tag)
		}
	}
next:
	for _, w := range candidates {
		for tag, has := range wanted {
			if slices.Contains(w.Tags, tag) != has {
				continue next
			}
		}
		workers = append(workers, w)
	}
	return workers, nil
}

func listUserScripts(c *call) (any, error) {
	workers, err := tagged(c, c.Snapshot)
	views := make([]scriptView, len(workers))
	for i, w := range workers {
		views[i] = viewScript(w)
	}
	return page(c, views), err
}

func (a *api) deleteUserScripts(c *call) (any, error) {
	if strings.Trim(c.URL.Query().Get("tags"), ",") == "" {
		return nil, apierror.Invalid("say which Workers to delete, as in ?tags=customer-1:yes")
	}
	var deleted []idView
	err := c.Update(func(tx *catalog.Tx) error {
		workers, err := tagged(c, tx.Snapshot)
		deleted = []idView{}
		for i := 0; i < len(workers) && err == nil; i++ {
			deleted = append(deleted, idView{workers[i].Key.Name()})
			err = tx.DeleteWorker(workers[i].Key)
		}
		return err
	})
	return deletedScriptsView{Deleted: deleted, Count: len(deleted)}, err
}

func (a *api) editTags(c *call, edit func([]string) []string) (any, error) {
	var tags []string
	err := c.editWorker(func(w *catalog.Worker) error {
		tags = edit(w.Tags)
		w.Tags = tags
		return checkTags(tags)
	})
	return rest.List(tags), err
}
