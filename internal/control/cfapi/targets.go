package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// maxProps bounds a service binding's props, which travel with every call.
const maxProps = 16 << 10

// takeService reads the name of a Worker. Hearth has no environments within one.
func takeService(fields fieldSet, name *string) error {
	environment := ""
	if err := cmp.Or(fields.take("service", name), fields.take("environment", &environment)); err != nil {
		return err
	}
	if environment != "" && environment != "production" {
		return rejected("Hearth has no service environments. In place of %.100q with the environment %.100q, name the Worker that wrangler deploys for it", *name, environment)
	}
	return catalog.CheckWorkerName(*name)
}

func parseService(fields fieldSet) (*catalog.Target, error) {
	t := new(catalog.Target)
	err := cmp.Or(takeService(fields, &t.Service), fields.take("entrypoint", &t.Entrypoint), fields.take("props", &t.Props))
	if len(t.Props) > maxProps {
		return nil, rejected("the props for %q have %d bytes; the limit is %d", t.Service, len(t.Props), maxProps)
	}
	return t, err
}

func parseDispatch(fields fieldSet) (*catalog.Target, error) {
	t := new(catalog.Target)
	var outbound struct {
		Worker fieldSet
		Params []json.RawMessage
	}
	err := cmp.Or(fields.take("namespace", &t.ID), fields.take("outbound", &outbound))
	if outbound.Worker != nil {
		err = cmp.Or(err, takeService(outbound.Worker, &t.Service), outbound.Worker.take("entrypoint", &t.Entrypoint))
	} else if len(outbound.Params) > 0 {
		return nil, rejected("the dispatch namespace's outbound setting names no service")
	}
	for _, raw := range outbound.Params {
		// Wrangler sends objects, and the API's own docs have strings.
		var param struct{ Name string }
		if json.Unmarshal(raw, &param.Name) != nil {
			err = cmp.Or(err, parseJSON(raw, "an outbound parameter", &param))
		}
		t.Params = append(t.Params, param.Name)
	}
	return t, err
}

// resolveTargets checks that what a version's bindings name exists, and gives them IDs for names.
func resolveTargets(c *call, m *catalog.Manifest) error {
	for i := range m.Bindings {
		b := &m.Bindings[i]
		if b.Target == nil {
			continue
		}
		b.Target = new(*b.Target)
		if b.Target.Service != "" {
			if err := c.needWorker(b.Target.Service, "binding "+b.Name); err != nil {
				return err
			}
		}
		if b.Type == catalog.BindDispatch {
			namespace, err := c.snapshot.FindNamespace(c.token.Account, b.Target.ID)
			if err != nil {
				return rejected("binding %q: %v", b.Name, err)
			}
			b.Target.ID = namespace.ID
		} else if err := resolveState(c, m, b); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) needWorker(name, who string) error {
	if key := catalog.KeyOf(c.token.Account, name); key != c.key() && c.snapshot.Workers.Get(string(key)) == nil {
		return problem(http.StatusBadRequest, codeNoService, "%s names the Worker %q, which this account does not have. Deploy that first", who, name)
	}
	return nil
}

func targetView(c *call, b catalog.Binding, view object) {
	t := b.Target
	switch b.Type {
	case catalog.BindService:
		view["service"], view["environment"] = t.Service, "production"
		if t.Entrypoint != "" {
			view["entrypoint"] = t.Entrypoint
		}
		if t.Props != nil {
			view["props"] = t.Props
		}
	case catalog.BindDispatch:
		if namespace, err := c.snapshot.FindNamespace(c.token.Account, t.ID); err == nil {
			view["namespace"] = namespace.Name
		}
		if t.Service != "" {
			params := []object{}
			for _, name := range t.Params {
				params = append(params, object{"name": name})
			}
			view["outbound"] = object{"worker": object{"service": t.Service}, "params": params}
		}
	default:
		if t != nil {
			stateView(c, b, view)
		}
	}
}

// references tells wrangler which Workers would break without this one.
func references(c *call, w *catalog.Worker) (any, error) {
	incoming, outbounds := []object{}, []object{}
	for _, other := range c.snapshot.Workers.Prefix(c.token.Account + "/") {
		for _, use := range other.Uses {
			if use.Worker != w.Key.Name() || other == w {
				continue
			}
			view := object{"service": other.Key.Name(), "environment": "production"}
			if namespace, err := c.snapshot.FindNamespace(c.token.Account, use.Namespace); err == nil {
				view["namespace"] = namespace.Name
				outbounds = append(outbounds, view)
			} else {
				incoming = append(incoming, view)
			}
		}
	}
	return object{"services": object{"incoming": incoming}, "dispatch_outbounds": outbounds}, nil
}
