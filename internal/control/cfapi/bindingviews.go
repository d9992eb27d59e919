package cfapi

import (
	"cmp"
	"encoding/json"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// bindingView is a binding as the API shows it. Each type has a few of the fields.
type bindingView struct {
	Name string `json:"name"`
	Type string `json:"type"`

	Text *string         `json:"text,omitempty"`
	JSON json.RawMessage `json:"json,omitempty"`
	Part string          `json:"part,omitempty"`

	Service     string          `json:"service,omitempty"`
	Environment string          `json:"environment,omitempty"`
	Entrypoint  string          `json:"entrypoint,omitempty"`
	Props       json.RawMessage `json:"props,omitempty"`
	Namespace   string          `json:"namespace,omitempty"`
	Outbound    *outboundView   `json:"outbound,omitempty"`

	// NamespaceID is text, except that a rate limit's is as it was given.
	NamespaceID  any            `json:"namespace_id,omitempty"`
	ID           string         `json:"id,omitempty"`
	DatabaseID   string         `json:"database_id,omitempty"`
	BucketName   string         `json:"bucket_name,omitempty"`
	QueueName    string         `json:"queue_name,omitempty"`
	WorkflowName string         `json:"workflow_name,omitempty"`
	ClassName    *string        `json:"class_name,omitempty"`
	ScriptName   string         `json:"script_name,omitempty"`
	StoreID      string         `json:"store_id,omitempty"`
	SecretName   string         `json:"secret_name,omitempty"`
	Simple       *rateLimitView `json:"simple,omitempty"`

	// supplied has the other fields of a binding that a supplier answers for, as they were uploaded.
	supplied json.RawMessage
}

func (view bindingView) MarshalJSON() ([]byte, error) {
	type plain bindingView
	if view.supplied == nil {
		return json.Marshal(plain(view))
	}
	fields := map[string]any{"name": view.Name, "type": view.Type}
	if err := json.Unmarshal(view.supplied, &fields); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

type outboundView struct {
	Worker serviceView `json:"worker"`
	Params []nameView  `json:"params"`
}

type nameView struct {
	Name string `json:"name"`
}

type rateLimitView struct {
	Limit  int `json:"limit"`
	Period int `json:"period"`
}

// serviceView names a Worker. Namespace is set for an outbound Worker's dispatcher.
type serviceView struct {
	Service     string `json:"service"`
	Environment string `json:"environment,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
}

// bindingViews never shows a secret's value.
func bindingViews(c *call, m *catalog.Manifest) []bindingView {
	views := make([]bindingView, len(m.Bindings))
	for i, b := range m.Bindings {
		view := &views[i]
		view.Name = b.Name
		view.Type = b.APIType()
		switch b.Type {
		case catalog.BindPlainText:
			view.Text = &b.Text
		case catalog.BindJSON:
			view.JSON = json.RawMessage(b.Text)
		case catalog.BindWasm, catalog.BindTextBlob, catalog.BindDataBlob:
			view.Part = b.Name
		case catalog.BindService:
			view.Service = b.Target.Service
			view.Environment = environment
			view.Entrypoint = b.Target.Entrypoint
			view.Props = b.Target.Props
		case catalog.BindSupplied:
			view.supplied = b.Target.Props
		case catalog.BindHyperdrive:
			view.ID = b.Target.ID
		case catalog.BindDispatch:
			view.describeDispatch(c, b.Target)
		default:
			if b.Target != nil {
				view.describeState(c, b)
			}
		}
	}
	return views
}

func (view *bindingView) describeDispatch(c *call, t *catalog.Target) {
	if namespace, err := c.Snapshot.FindNamespace(c.Token.Account, t.ID); err == nil {
		view.Namespace = namespace.Name
	}
	if t.Service == "" {
		return
	}
	view.Outbound = &outboundView{Worker: serviceView{Service: t.Service}, Params: []nameView{}}
	for _, name := range t.Params {
		view.Outbound.Params = append(view.Outbound.Params, nameView{name})
	}
}

func (view *bindingView) describeState(c *call, b catalog.Binding) {
	t := b.Target
	// The name is empty if the resource has been deleted.
	name := func() string {
		return cmp.Or(c.Snapshot.Resource(c.Token.Account, b.Kind(), t.ID), new(catalog.Resource)).Name
	}
	view.ScriptName = t.Service
	switch b.Type {
	case catalog.BindKV:
		view.NamespaceID = t.ID
	case catalog.BindD1:
		view.ID = t.ID
		view.DatabaseID = t.ID
	case catalog.BindR2:
		view.BucketName = name()
	case catalog.BindQueue:
		view.QueueName = name()
	case catalog.BindObjects:
		view.NamespaceID = t.ID
		view.ClassName = &t.Entrypoint
	case catalog.BindWorkflow:
		view.WorkflowName = t.ID
		view.ClassName = &t.Entrypoint
	case catalog.BindStoredSecret:
		view.StoreID = t.ID
		view.SecretName = t.Params[0]
	case catalog.BindRateLimit:
		var limit rateLimit
		_ = json.Unmarshal(t.Props, &limit)
		view.NamespaceID = limit.Namespace
		view.Simple = &rateLimitView{Limit: limit.Limit, Period: limit.Period}
	}
}

type referencesView struct {
	Services struct {
		Incoming []serviceView `json:"incoming"`
	} `json:"services"`
	Outbounds []serviceView `json:"dispatch_outbounds"`
}

// references tells wrangler which Workers would break without this one.
func references(c *call, w *catalog.Worker) (any, error) {
	view := referencesView{Outbounds: []serviceView{}}
	view.Services.Incoming = []serviceView{}
	for _, other := range c.Snapshot.Workers.Mentioning(c.Token.Account+"/", w.Key.Name()) {
		for _, use := range other.Uses {
			if use.Worker != w.Key.Name() || other == w || !c.Reaches(other.Key) {
				continue
			}
			user := serviceView{Service: other.Key.Name(), Environment: environment}
			if namespace, err := c.Snapshot.FindNamespace(c.Token.Account, use.Namespace); err == nil {
				user.Namespace = namespace.Name
				view.Outbounds = append(view.Outbounds, user)
			} else {
				view.Services.Incoming = append(view.Services.Incoming, user)
			}
		}
	}
	return view, nil
}
