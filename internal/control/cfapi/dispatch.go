package cfapi

import (
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const (
	namespaces = account + "/workers/dispatch/namespaces"
	userScript = namespaces + "/{namespace}/scripts/{script}"
)

func (a *API) routeDispatch() {
	a.route("GET "+namespaces, func(c *call) (any, error) {
		var views []object
		for _, n := range c.snapshot.Namespaces.Prefix(c.token.Account + "/") {
			views = append(views, namespaceView(c, n))
		}
		return page(c, views), nil
	})
	a.route("POST "+namespaces, a.putNamespace)
	a.route("PUT "+namespaces+"/{namespace}", a.putNamespace)
	a.route("PATCH "+namespaces+"/{namespace}", a.putNamespace)
	a.route("GET "+namespaces+"/{namespace}", func(c *call) (any, error) { return namespaceView(c, c.namespace), nil })
	a.route("DELETE "+namespaces+"/{namespace}", func(c *call) (any, error) {
		return nil, a.update(c, func(tx *catalog.Tx) error { return tx.DeleteNamespace(c.token.Account, c.namespace.ID) })
	})
	a.route("GET "+namespaces+"/{namespace}/scripts", listUserScripts)
	a.route("DELETE "+namespaces+"/{namespace}/scripts", a.deleteUserScripts)

	a.route("PUT "+userScript, a.putScript)
	a.route("DELETE "+userScript, a.deleteScript)
	a.route("GET "+userScript, withWorker(func(c *call, w *catalog.Worker) (any, error) {
		return object{"dispatch_namespace": c.namespace.Name, "created_on": w.Created, "modified_on": w.Modified, "script": scriptView(w)}, nil
	}))
	a.route("GET "+userScript+"/settings", withWorker(a.getSettings))
	a.route("GET "+userScript+"/bindings", withWorker(func(c *call, w *catalog.Worker) (any, error) {
		m, err := a.latest(c, w)
		if err != nil {
			return nil, err
		}
		return bindingViews(c, m), nil
	}))
	a.route("GET "+userScript+"/secrets", withWorker(a.listSecrets))
	a.route("PUT "+userScript+"/secrets", a.putSecret)
	a.route("DELETE "+userScript+"/secrets/{secret}", withWorker(a.deleteSecret))

	a.route("GET "+userScript+"/tags", withWorker(func(_ *call, w *catalog.Worker) (any, error) { return list(w.Tags), nil }))
	a.route("PUT "+userScript+"/tags", func(c *call) (any, error) {
		var tags []string
		if err := c.read(&tags); err != nil {
			return nil, err
		}
		return a.editTags(c, func([]string) []string { return tags })
	})
	a.route("PUT "+userScript+"/tags/{tag}", func(c *call) (any, error) {
		return a.editTags(c, func(tags []string) []string { return append(without(tags, c.PathValue("tag")), c.PathValue("tag")) })
	})
	a.route("DELETE "+userScript+"/tags/{tag}", func(c *call) (any, error) {
		return a.editTags(c, func(tags []string) []string { return without(tags, c.PathValue("tag")) })
	})
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
}

func namespaceView(c *call, n *catalog.Namespace) object {
	count := 0
	for range c.snapshot.Workers.Prefix(string(n.Key(""))) {
		count++
	}
	return object{
		"namespace_id": n.ID, "namespace_name": n.Name, "trusted_workers": n.Trusted, "script_count": count,
		"created_on": n.Created, "modified_on": n.Modified,
	}
}

func (a *API) putNamespace(c *call) (any, error) {
	n := catalog.Namespace{Account: c.token.Account}
	if c.namespace != nil {
		n = *c.namespace
	}
	body := struct {
		Name    *string `json:"name"`
		Trusted *bool   `json:"trusted_workers"`
	}{&n.Name, &n.Trusted}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	err := a.update(c, func(tx *catalog.Tx) error { return tx.PutNamespace(&n) })
	return namespaceView(c, &n), err
}

// tagged returns the namespace's Workers that pass ?tags=a:yes,b:no.
func tagged(c *call, s *catalog.Snapshot) (workers []*catalog.Worker, err error) {
	wanted := map[string]bool{}
	for filter := range strings.SplitSeq(c.URL.Query().Get("tags"), ",") {
		if tag, ok := strings.CutSuffix(filter, ":yes"); ok {
			wanted[tag] = true
		} else if tag, ok := strings.CutSuffix(filter, ":no"); ok {
			wanted[tag] = false
		} else if filter != "" {
			return nil, invalid("the filter %.100q must be TAG:yes or TAG:no", filter)
		}
	}
next:
	for _, w := range s.Workers.Prefix(string(c.namespace.Key(""))) {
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
	workers, err := tagged(c, c.snapshot)
	views := make([]object, len(workers))
	for i, w := range workers {
		views[i] = scriptView(w)
	}
	return page(c, views), err
}

func (a *API) deleteUserScripts(c *call) (any, error) {
	if strings.Trim(c.URL.Query().Get("tags"), ",") == "" {
		return nil, invalid("say which Workers to delete, as in ?tags=customer-1:yes")
	}
	var deleted []object
	err := a.update(c, func(tx *catalog.Tx) error {
		workers, err := tagged(c, tx.Snapshot)
		deleted = []object{}
		for i := 0; i < len(workers) && err == nil; i++ {
			deleted, err = append(deleted, object{"id": workers[i].Key.Name()}), tx.DeleteWorker(workers[i].Key)
		}
		return err
	})
	return object{"deleted": deleted, "deleted_count": len(deleted), "has_more": false}, err
}

func (a *API) editTags(c *call, edit func([]string) []string) (any, error) {
	var tags []string
	err := a.editWorker(c, func(w *catalog.Worker) error {
		tags = edit(w.Tags)
		w.Tags = tags
		return checkTags(tags)
	})
	return list(tags), err
}
