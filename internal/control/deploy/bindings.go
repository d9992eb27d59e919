package deploy

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// BindInherit is the type of a binding that stands for the latest version's of the same name.
const BindInherit = "inherit"

const (
	maxName = 1024
	// maxVariables bounds the text of a version's vars and secrets together.
	maxVariables = 4 << 20
)

// inherit fills in what an upload takes from the latest version.
func inherit(given []catalog.Binding, keepTypes []string, latest []catalog.Binding) ([]catalog.Binding, error) {
	old := map[string]catalog.Binding{}
	for _, b := range latest {
		old[b.Name] = b
	}
	bindings := slices.Clone(given)
	named := map[string]bool{}
	for i, b := range bindings {
		named[b.Name] = true
		if b.Type != BindInherit {
			continue
		}
		inherited, ok := old[b.Name]
		if !ok {
			// Wrangler reads the name out of these words.
			return nil, apierror.New(http.StatusBadRequest, apierror.CodeInherit,
				"inherit binding '%s' is invalid: the latest version has no binding of that name", b.Name)
		}
		bindings[i] = inherited
	}
	for _, b := range latest {
		if slices.Contains(keepTypes, b.APIType()) && !named[b.Name] {
			bindings = append(bindings, b)
		}
	}
	return bindings, nil
}

func checkBindings(bindings []catalog.Binding) error {
	seen := map[string]bool{}
	size := 0
	for _, b := range bindings {
		size += len(b.Name) + len(b.Text)
		switch {
		case b.Name == "" || len(b.Name) > maxName || strings.ContainsRune(b.Name, 0):
			return apierror.Rejected("binding name %.100q must be text of 1 to %d bytes", b.Name, maxName)
		case b.Name == workerd.OwnBinding:
			return apierror.Rejected("the binding name %q is Hearth's own. Rename it", b.Name)
		case seen[b.Name]:
			return apierror.Rejected("there are two bindings named %q. Rename or remove one", b.Name)
		case size > maxVariables:
			return apierror.Rejected(
				"the Worker's vars and secrets come to over %d MiB. Move large values into the bundle", maxVariables>>20)
		}
		seen[b.Name] = true
	}
	return nil
}

// fillVersionMetadata gives the bindings of that type their value.
func fillVersionMetadata(m *catalog.Manifest, tag string) {
	text, _ := json.Marshal(struct {
		ID        string    `json:"id"`
		Tag       string    `json:"tag"`
		Timestamp time.Time `json:"timestamp"`
	}{m.Version, tag, time.Now().UTC()})
	for i, b := range m.Bindings {
		if b.Type == catalog.BindVersionMetadata {
			m.Bindings[i].Text = string(text)
		}
	}
}

// resolveBindings checks that what the version's bindings name exists, and gives them IDs for names.
func (d *draft) resolveBindings() error {
	for i := range d.manifest.Bindings {
		b := &d.manifest.Bindings[i]
		if b.Target == nil {
			continue
		}
		// The request keeps its own target, in case it must be planned again.
		b.Target = new(*b.Target)
		if b.Target.Service != "" {
			if err := needWorker(d.basis.snapshot, d.worker, b.Target.Service, "binding "+b.Name); err != nil {
				return err
			}
		}
		if err := d.resolveTarget(b); err != nil {
			return err
		}
	}
	return nil
}

// needWorker fails unless a Worker that another names is in its account. A Worker may name itself before it exists.
func needWorker(snapshot *catalog.Snapshot, from catalog.WorkerKey, name, where string) error {
	if key := catalog.KeyOf(from.Account(), name); key != from && snapshot.Workers.Get(string(key)) == nil {
		return apierror.New(http.StatusBadRequest, apierror.CodeNoService,
			"%s names the Worker %q, which this account does not have. Deploy that first", where, name)
	}
	return nil
}

// configKeys has, for the types of binding that wrangler's config calls something else, its key there.
var configKeys = map[string]string{
	"analytics_engine":    "analytics_engine_datasets",
	"ai_search_namespace": "ai_search_namespaces",
	"mtls_certificate":    "mtls_certificates",
	"vpc_network":         "vpc_networks",
	"vpc_service":         "vpc_services",
}

func (d *draft) resolveTarget(b *catalog.Binding) error {
	snapshot := d.basis.snapshot
	account := d.worker.Account()
	t := b.Target
	switch b.Type {
	case catalog.BindObjects:
		return d.resolveClass(b)
	case catalog.BindDispatch:
		namespace, err := snapshot.FindNamespace(account, t.ID)
		if err != nil {
			return apierror.Rejected("binding %q: %v", b.Name, err)
		}
		t.ID = namespace.ID
	case catalog.BindKV, catalog.BindD1, catalog.BindR2, catalog.BindQueue:
		r, err := resources.Find(snapshot, account, b.Kind(), t.ID)
		if err != nil {
			return apierror.Rejected("binding %q: %v", b.Name, err)
		}
		t.ID = r.ID
	case catalog.BindHyperdrive:
		r, err := resources.Find(snapshot, account, catalog.KindHyperdrive, t.ID)
		if err != nil {
			return apierror.Rejected("binding %q: %v", b.Name, err)
		}
		t.ID = r.ID
		// The binding shows the scheme without asking the node.
		t.Props, _ = json.Marshal(r.Database().Scheme)
	case catalog.BindSupplied:
		if _, supplied := snapshot.Supplier(t.ID); !supplied {
			return apierror.Rejected("binding %.200q has the type %.100q, which Hearth does not support and no Worker "+
				"supplies here. Remove %.100q from wrangler's config, or ask the operator; see docs/compatibility.md",
				b.Name, t.ID, cmp.Or(configKeys[t.ID], t.ID))
		}
	case catalog.BindAssets:
		if d.manifest.Assets == nil {
			return apierror.Rejected("binding %q is for assets, and the upload has none. Set assets.directory", b.Name)
		}
	case catalog.BindStoredSecret:
		r := snapshot.Named(account, catalog.KindSecret, t.ID, t.Params[0])
		if r == nil {
			return apierror.Rejected(
				"binding %q: the secrets store %.100q has no secret %.300q. Make it with: wrangler secrets-store secret create",
				b.Name, t.ID, t.Params[0])
		}
		if !r.Secret.IsForWorkers() {
			return apierror.Rejected(`binding %q: the secret %q lacks the scope "workers". Add that with: wrangler secrets-store secret update`, b.Name, r.Name)
		}
	case catalog.BindWorkflow:
		if d.manifest.Workflow(t.ID) == nil && snapshot.Named(account, catalog.KindWorkflow, "", t.ID) == nil {
			return apierror.Rejected("binding %q: this account has no Workflow %.100q. Deploy its Worker first", b.Name, t.ID)
		}
	}
	return nil
}

// resolveClass finds a Durable Object binding's class: by its ID, else by its name in another Worker, else in this one.
func (d *draft) resolveClass(b *catalog.Binding) error {
	snapshot := d.basis.snapshot
	account := d.worker.Account()
	t := b.Target

	known := snapshot.Resource(account, catalog.KindClass, t.ID)
	inOtherWorker := known != nil && (known.Owner != string(d.worker) || d.givesClassAway)
	if d.manifest.Class(t.ID) != nil || inOtherWorker {
		return nil
	}
	if owner := catalog.KeyOf(account, t.Service); t.Service != "" && owner != d.worker {
		r := snapshot.Named(account, catalog.KindClass, string(owner), t.Entrypoint)
		if r == nil {
			return apierror.Rejected("binding %q: the Worker %q has no Durable Object class %.200q", b.Name, t.Service,
				t.Entrypoint)
		}
		t.ID = r.ID
		return nil
	}
	for _, class := range d.manifest.Classes {
		if class.Name == t.Entrypoint {
			t.ID = class.ID
			t.Service = ""
			return nil
		}
	}
	return apierror.New(http.StatusBadRequest, apierror.CodeNoClass,
		`binding %q names the class %.200q, which no migration has made. `+
			`Add one, such as {"tag": "v1", "new_sqlite_classes": [%[2]q]}`,
		b.Name, t.Entrypoint)
}
