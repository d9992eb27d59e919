package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// idFields has, for a binding to one of the storage Worker's resources, the field that names it.
var idFields = map[string]string{
	catalog.BindKV: "namespace_id", catalog.BindD1: "database_id", catalog.BindR2: "bucket_name", catalog.BindQueue: "queue_name",
}

// parseState reads a binding that leads to state. Its target has names until resolveState runs.
func parseState(kind string, fields fieldSet) (t *catalog.Target, err error) {
	t = new(catalog.Target)
	switch kind {
	case catalog.BindObjects:
		err = cmp.Or(fields.take("class_name", &t.Entrypoint), fields.take("script_name", &t.Service), fields.take("namespace_id", &t.ID))
	case catalog.BindWorkflow:
		err = cmp.Or(fields.take("class_name", &t.Entrypoint), fields.take("script_name", &t.Service), fields.take("workflow_name", &t.ID))
	case catalog.BindStoredSecret:
		t.Params = []string{""}
		err = cmp.Or(fields.take("store_id", &t.ID), fields.take("secret_name", &t.Params[0]))
	case catalog.BindRateLimit:
		var limit rateLimit
		err = cmp.Or(fields.take("namespace_id", &limit.Namespace), fields.take("simple", &limit))
		if t.Props, _ = json.Marshal(limit); limit.Limit < 0 || limit.Period != 10 && limit.Period != 60 {
			err = cmp.Or(err, rejected("a rate limit needs a limit of 0 or more, and a period of 10 or 60 seconds"))
		}
	case catalog.BindQueue:
		var delay *int
		if err = fields.take("delivery_delay", &delay); delay != nil {
			t.Props, _ = json.Marshal(delay)
			err = catalog.Between("delivery_delay", *delay, 0, maxDelay)
		}
	case catalog.BindD1:
		err = fields.take("id", &t.ID)
	}
	if field := idFields[kind]; field != "" {
		err = cmp.Or(err, fields.take(field, &t.ID))
	}
	return t, err
}

// rateLimit is in the form of workerd's engine.
type rateLimit struct {
	Namespace any `json:"namespace"`
	Limit     int `json:"limit"`
	Period    int `json:"period"`
}

// resolveState checks that what a binding names exists, and gives it the ID.
func resolveState(c *call, m *catalog.Manifest, b *catalog.Binding) error {
	account, t, kind := c.token.Account, b.Target, b.Kind()
	switch b.Type {
	case catalog.BindObjects:
		return resolveClass(c, m, b)
	case catalog.BindAssets:
		if m.Assets == nil {
			return rejected("binding %q is for assets, and the upload has none. Set assets.directory", b.Name)
		}
	case catalog.BindStoredSecret:
		if c.snapshot.Named(account, catalog.KindSecret, t.ID, t.Params[0]) == nil {
			return rejected("binding %q: the secrets store %.100q has no secret %.300q. Make it with: wrangler secrets-store secret create", b.Name, t.ID, t.Params[0])
		}
	case catalog.BindWorkflow:
		if m.Workflow(t.ID) == nil && c.snapshot.Named(account, catalog.KindWorkflow, "", t.ID) == nil {
			return rejected("binding %q: this account has no Workflow %.100q. Deploy its Worker first", b.Name, t.ID)
		}
	}
	if kind == "" {
		return nil
	}
	r, err := findResource(c.snapshot, account, kind, t.ID)
	if err != nil {
		return rejected("binding %q: %v", b.Name, err)
	}
	t.ID = r.ID
	return nil
}

func resolveClass(c *call, m *catalog.Manifest, b *catalog.Binding) error {
	account, t := c.token.Account, b.Target
	if r := c.snapshot.Resource(account, catalog.KindClass, t.ID); m.Class(t.ID) != nil || r != nil && (r.Owner != string(m.Worker) || c.transfers) {
		return nil
	}
	if t.Service != "" && catalog.KeyOf(account, t.Service) != m.Worker {
		r := c.snapshot.Named(account, catalog.KindClass, string(catalog.KeyOf(account, t.Service)), t.Entrypoint)
		if r == nil {
			return rejected("binding %q: the Worker %q has no Durable Object class %.200q", b.Name, t.Service, t.Entrypoint)
		}
		t.ID = r.ID
		return nil
	}
	for _, class := range m.Classes {
		if class.Name == t.Entrypoint {
			t.ID, t.Service = class.ID, ""
			return nil
		}
	}
	return problem(http.StatusBadRequest, codeNoClass, `binding %q names the class %.200q, which no migration has made. Add one, such as {"tag": "v1", "new_sqlite_classes": [%[2]q]}`, b.Name, t.Entrypoint)
}

func stateView(c *call, b catalog.Binding, view object) {
	switch t := b.Target; b.Type {
	case catalog.BindKV:
		view["namespace_id"] = t.ID
	case catalog.BindD1:
		view["id"], view["database_id"] = t.ID, t.ID
	case catalog.BindR2, catalog.BindQueue:
		if r := c.snapshot.Resource(c.token.Account, b.Kind(), t.ID); r != nil {
			view[idFields[b.Type]] = r.Name
		}
	case catalog.BindObjects:
		view["namespace_id"], view["class_name"] = t.ID, t.Entrypoint
	case catalog.BindWorkflow:
		view["workflow_name"], view["class_name"] = t.ID, t.Entrypoint
	case catalog.BindStoredSecret:
		view["store_id"], view["secret_name"] = t.ID, t.Params[0]
	case catalog.BindRateLimit:
		var limit rateLimit
		_ = json.Unmarshal(t.Props, &limit)
		view["namespace_id"], view["simple"] = limit.Namespace, object{"limit": limit.Limit, "period": limit.Period}
	}
	if b.Target.Service != "" {
		view["script_name"] = b.Target.Service
	}
}
