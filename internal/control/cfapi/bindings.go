package cfapi

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// parseBindings returns the bindings, and the files that none of them took.
func parseBindings(given []fieldSet, files []catalog.Module) ([]catalog.Binding, []catalog.Module, error) {
	bindings := make([]catalog.Binding, len(given))
	taken := map[string]bool{}
	for i, fields := range given {
		b := &bindings[i]
		err := cmp.Or(fields.take("name", &b.Name), fields.take("type", &b.Type), fields.take("raw", &b.Raw))
		var failure error
		switch b.Type {
		case catalog.BindPlainText, catalog.BindSecretText:
			var text *string
			err = cmp.Or(err, fields.take("text", &text))
			b.Text = *cmp.Or(text, new(""))
			// That is how the API shows a secret, and a client may send back what it has read.
			if text == nil && b.Type == catalog.BindSecretText {
				b.Type = deploy.BindInherit
			}
		case catalog.BindJSON:
			value := json.RawMessage("null")
			err = cmp.Or(err, fields.take("json", &value))
			b.Text = string(value)
		case catalog.BindWasm, catalog.BindTextBlob, catalog.BindDataBlob:
			var part string
			err = cmp.Or(err, fields.take("part", &part))
			at := slices.IndexFunc(files, func(m catalog.Module) bool { return m.Name == part })
			if at < 0 {
				return nil, nil, apierror.Rejected("binding %.200q names the part %.200q, which the upload lacks", b.Name, part)
			}
			b.Content = files[at].Content
			taken[part] = true
		case catalog.BindService:
			b.Target, failure = parseService(fields)
		case catalog.BindDispatch:
			b.Target, failure = parseDispatch(fields)
		case catalog.BindObjects, catalog.BindKV, catalog.BindD1, catalog.BindR2, catalog.BindQueue, catalog.BindWorkflow,
			catalog.BindRateLimit, catalog.BindStoredSecret, catalog.BindAssets:
			b.Target, failure = parseState(b.Type, fields)
		case catalog.BindHyperdrive:
			b.Target = new(catalog.Target)
			failure = fields.take("id", &b.Target.ID)
		case catalog.BindVersionMetadata, catalog.BindLoader, deploy.BindInherit:
		default:
			b.Target, failure = parseSupplied(b.Type, fields)
			b.Type = catalog.BindSupplied
		}
		if err = cmp.Or(err, failure, fields.refuseRest("bindings."+b.Name+".")); err != nil {
			return nil, nil, err
		}
	}
	return bindings, slices.DeleteFunc(files, func(m catalog.Module) bool { return taken[m.Name] }), nil
}

// maxProps bounds a service binding's props, which travel with every call.
const maxProps = 16 << 10

// parseSupplied takes all of a binding's other fields. They are for its supplier to understand.
func parseSupplied(kind string, fields fieldSet) (*catalog.Target, error) {
	settings, _ := json.Marshal(fields)
	clear(fields)
	if len(settings) > maxProps {
		return nil, apierror.Rejected("a binding of the type %.100q has %d bytes of settings; the limit is %d", kind,
			len(settings), maxProps)
	}
	return &catalog.Target{ID: kind, Props: settings}, nil
}

// takeService reads the name of a Worker. Hearth has no environments within one.
func takeService(fields fieldSet, name *string) error {
	environment := ""
	if err := cmp.Or(fields.take("service", name), fields.take("environment", &environment)); err != nil {
		return err
	}
	if environment != "" && environment != "production" {
		return apierror.Rejected(
			"Hearth has no service environments. In place of %.100q with the environment %.100q, name the Worker that wrangler deploys for it",
			*name, environment)
	}
	return catalog.CheckWorkerName(*name)
}

func parseService(fields fieldSet) (*catalog.Target, error) {
	t := new(catalog.Target)
	err := cmp.Or(takeService(fields, &t.Service), fields.take("entrypoint", &t.Entrypoint),
		fields.take("props", &t.Props))
	if len(t.Props) > maxProps {
		return nil, apierror.Rejected("the props for %q have %d bytes; the limit is %d", t.Service, len(t.Props), maxProps)
	}
	return t, err
}

func parseDispatch(fields fieldSet) (*catalog.Target, error) {
	t := new(catalog.Target)
	var outbound struct {
		Worker fieldSet
		Params []json.RawMessage
	}
	var given json.RawMessage
	err := cmp.Or(fields.take("namespace", &t.ID), fields.take("outbound", &given))
	err = cmp.Or(err, parseOnly(given, "dispatch_namespaces.outbound.", &outbound, "worker", "params"))
	if outbound.Worker != nil {
		err = cmp.Or(err, takeService(outbound.Worker, &t.Service), outbound.Worker.take("entrypoint", &t.Entrypoint),
			outbound.Worker.refuseRest("dispatch_namespaces.outbound."))
	} else if len(outbound.Params) > 0 {
		return nil, apierror.Rejected("the dispatch namespace's outbound setting names no service")
	}
	for _, raw := range outbound.Params {
		// Wrangler sends objects, and the API's own docs have strings.
		var param struct{ Name string }
		if json.Unmarshal(raw, &param.Name) != nil {
			err = cmp.Or(err, rest.ParseJSON(raw, "an outbound parameter", &param))
		}
		t.Params = append(t.Params, param.Name)
	}
	return t, err
}

// idFields has, for a binding to one of the storage Worker's resources, the field that names it.
var idFields = map[string]string{
	catalog.BindKV:    "namespace_id",
	catalog.BindD1:    "database_id",
	catalog.BindR2:    "bucket_name",
	catalog.BindQueue: "queue_name",
}

// parseState reads a binding that leads to state. Its target has names until the deploy resolves them.
func parseState(kind string, fields fieldSet) (t *catalog.Target, err error) {
	t = new(catalog.Target)
	switch kind {
	case catalog.BindObjects:
		err = cmp.Or(fields.take("class_name", &t.Entrypoint), fields.take("script_name", &t.Service),
			fields.take("namespace_id", &t.ID))
	case catalog.BindWorkflow:
		err = cmp.Or(fields.take("class_name", &t.Entrypoint), fields.take("script_name", &t.Service),
			fields.take("workflow_name", &t.ID))
	case catalog.BindStoredSecret:
		t.Params = []string{""}
		err = cmp.Or(fields.take("store_id", &t.ID), fields.take("secret_name", &t.Params[0]))
	case catalog.BindRateLimit:
		var limit rateLimit
		var simple json.RawMessage
		err = cmp.Or(fields.take("namespace_id", &limit.Namespace), fields.take("simple", &simple))
		err = cmp.Or(err, parseOnly(simple, "ratelimits.simple.", &limit, "limit", "period"))
		t.Props, _ = json.Marshal(limit)
		if limit.Limit < 0 || limit.Period != 10 && limit.Period != 60 {
			err = cmp.Or(err, apierror.Rejected("a rate limit needs a limit of 0 or more, and a period of 10 or 60 seconds"))
		}
	case catalog.BindQueue:
		var delay *int
		err = fields.take("delivery_delay", &delay)
		if delay != nil {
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

// rateLimit is how a binding's settings are stored.
type rateLimit struct {
	Namespace any `json:"namespace"`
	Limit     int `json:"limit"`
	Period    int `json:"period"`
}
