package catalog

import (
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Manifest is all that makes a version: code, bindings and runtime settings.
type Manifest struct {
	Format  int       `json:"format"`
	Worker  WorkerKey `json:"worker"`
	Version string    `json:"version"`

	// Modules begin with the main one, which is a classic script if ServiceWorker is set.
	Modules            []Module  `json:"modules"`
	ServiceWorker      bool      `json:"service_worker,omitempty"`
	CompatibilityDate  string    `json:"compatibility_date"`
	CompatibilityFlags []string  `json:"compatibility_flags,omitempty"`
	Bindings           []Binding `json:"bindings,omitempty"`
	// SourceMaps are not part of the bundle. They are read only to rewrite logs.
	SourceMaps []Module `json:"source_maps,omitempty"`
	// CPUMillis is the Worker's own limit for a request; 0 means the node's default.
	CPUMillis int `json:"cpu_ms,omitempty"`
	// Subrequests is its own limit for a request; 0 means none.
	Subrequests int `json:"subrequests,omitempty"`
	// LogRate and TraceRate are the Worker's as of the upload. An instance may start before the Worker has them.
	LogRate   float64 `json:"log_rate,omitempty"`
	TraceRate float64 `json:"trace_rate,omitempty"`

	Classes []Class `json:"classes,omitempty"`
	// Migration is the tag of the last one that made them.
	Migration string     `json:"migration,omitempty"`
	Workflows []Workflow `json:"workflows,omitempty"`
	Assets    *Assets    `json:"assets,omitempty"`

	// Handlers and StartupMillis are what the run at deploy showed.
	Handlers      []string `json:"handlers,omitempty"`
	StartupMillis int      `json:"startup_ms"`
	// So are these, for a Python Worker. Entrypoints names its exports, but for the default one and Durable Objects.
	Entrypoints []string        `json:"entrypoints,omitempty"`
	Python      *PythonSnapshot `json:"python,omitempty"`
}

// PythonType is the media type of a Python module.
const PythonType = "text/x-python"

// IsPython reports whether the main module is Python.
func (m *Manifest) IsPython() bool { return len(m.Modules) > 0 && m.Modules[0].Type == PythonType }

// PythonSnapshot is the interpreter's memory after a Python Worker's imports.
type PythonSnapshot struct {
	// Inputs is a hash of all that it was made from.
	Inputs blob.ID `json:"inputs"`
	// Obstacle says what the top-level code does that a snapshot cannot hold. That part runs at each start.
	Obstacle string `json:"obstacle,omitempty"`
	Content
}

// Class is a Durable Object class that a version has. Its ID stays when it is renamed or transferred.
type Class struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	SQLite bool   `json:"sqlite,omitempty"`
}

// Workflow is one that a version has.
type Workflow struct {
	Name     string          `json:"name"`
	Class    string          `json:"class"`
	Settings json.RawMessage `json:"settings,omitempty"`
}

// Class returns the version's own class with this ID, or nil.
func (m *Manifest) Class(id string) *Class {
	if at := slices.IndexFunc(m.Classes, func(c Class) bool { return c.ID == id }); at >= 0 {
		return &m.Classes[at]
	}
	return nil
}

// Workflow returns the version's own Workflow of this name, or nil.
func (m *Manifest) Workflow(name string) *Workflow {
	if at := slices.IndexFunc(m.Workflows, func(w Workflow) bool { return w.Name == name }); at >= 0 {
		return &m.Workflows[at]
	}
	return nil
}

// HasFlag reports whether a compatibility flag is on: by its name, or by a date from which it is unless it is turned off.
func (m *Manifest) HasFlag(on, off, since string) bool {
	return slices.Contains(m.CompatibilityFlags, on) ||
		m.CompatibilityDate >= since && !slices.Contains(m.CompatibilityFlags, off)
}

// UniqueKeys lists workerd's names for the version's kinds of object, sorted.
func (m *Manifest) UniqueKeys() (keys []string) {
	for _, c := range m.Classes {
		keys = append(keys, c.ID)
	}
	for _, w := range m.Workflows {
		keys = append(keys, WorkflowKey(w.Name))
	}
	slices.Sort(keys)
	return keys
}

// Content is a blob, and its bytes while they are in memory.
type Content struct {
	Blob blob.ID `json:"blob,omitempty"`
	Size int     `json:"size,omitempty"`
	Data []byte  `json:"-"`
}

// Module is a file of a bundle. Its type is the media type that it was uploaded with.
type Module struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Content
}

// The types of binding, by their names in Cloudflare's API.
const (
	BindPlainText       = "plain_text"
	BindSecretText      = "secret_text"
	BindJSON            = "json"
	BindVersionMetadata = "version_metadata"
	BindWasm            = "wasm_module"
	BindTextBlob        = "text_blob"
	BindDataBlob        = "data_blob"
	BindService         = "service"
	BindDispatch        = "dispatch_namespace"
	BindObjects         = "durable_object_namespace"
	BindKV              = "kv_namespace"
	BindD1              = "d1"
	BindR2              = "r2_bucket"
	BindQueue           = "queue"
	BindWorkflow        = "workflow"
	BindRateLimit       = "ratelimit"
	BindStoredSecret    = "secrets_store_secret"
	BindAssets          = "assets"
	BindHyperdrive      = "hyperdrive"
	BindLoader          = "worker_loader"
)

// BindSupplied stands for any type that a Supplier answers for. The target's ID is that type,
// and its props are the binding's other fields.
const BindSupplied = "supplied"

// ownTypes are those that need no Supplier.
var ownTypes = []string{
	BindPlainText, BindSecretText, BindJSON, BindVersionMetadata, BindWasm, BindTextBlob, BindDataBlob, BindService,
	BindDispatch, BindObjects, BindKV, BindD1, BindR2, BindQueue, BindWorkflow, BindRateLimit, BindStoredSecret,
	BindAssets, BindHyperdrive, BindLoader,
}

// Binding is a name in a Worker's env.
type Binding struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Text is the value, as JSON for the types that are not plain text.
	Text string `json:"text,omitempty"`
	// Sealed takes the place of a secret's Text in the store. It stays in memory too if the secret is lost.
	Sealed []byte `json:"sealed,omitempty"`
	// Target is set if the binding leads out of the instance.
	Target *Target `json:"target,omitempty"`
	// Raw makes it a plain way to the service behind it. `wrangler dev` speaks that service's protocol itself.
	Raw bool `json:"raw,omitempty"`
	Content
}

// Target is where a binding leads, within its account.
type Target struct {
	// ID is that of a dispatch namespace or a resource, or a Workflow's name.
	ID string `json:"id,omitempty"`
	// Service names a Worker: for a dispatch namespace, the outbound one.
	Service    string          `json:"service,omitempty"`
	Entrypoint string          `json:"entrypoint,omitempty"`
	Props      json.RawMessage `json:"props,omitempty"`
	// Params names what a dispatcher may pass to the outbound Worker, or a secret in a store.
	Params []string `json:"params,omitempty"`
}

// APIType is the binding's type as it was uploaded.
func (b *Binding) APIType() string {
	if b.Type == BindSupplied {
		return b.Target.ID
	}
	return b.Type
}

// CallsWorker reports whether the binding runs other Workers' code.
func (b *Binding) CallsWorker() bool { return b.Type == BindService || b.Type == BindDispatch }

// Kind is that of the storage Worker's resource that the binding names, or empty.
func (b *Binding) Kind() Kind { return storedKinds[b.Type] }

var storedKinds = map[string]Kind{BindKV: KindKV, BindD1: KindD1, BindR2: KindR2, BindQueue: KindQueue}

// ClassBinding is the name by which a Worker's processes and the node know one of its own classes.
func ClassBinding(id string) string { return "class:" + id }

// WorkflowBinding is ClassBinding for a Workflow.
func WorkflowBinding(name string) string { return "workflow:" + name }

// OwnBindings lead to the version's own classes and Workflows, which ctx.exports has whatever the config says.
func (m *Manifest) OwnBindings() (own []Binding) {
	for _, class := range m.Classes {
		own = append(own, Binding{Name: ClassBinding(class.ID), Type: BindObjects, Target: &Target{ID: class.ID}})
	}
	for _, workflow := range m.Workflows {
		own = append(own, Binding{Name: WorkflowBinding(workflow.Name), Type: BindWorkflow, Target: &Target{ID: workflow.Name}})
	}
	return own
}

// Uses lists the Workers that the bindings name.
func (m *Manifest) Uses() (uses []Use) {
	for _, b := range m.Bindings {
		if b.Type == BindDispatch && b.Target.Service != "" {
			uses = append(uses, Use{Worker: b.Target.Service, Namespace: b.Target.ID})
		} else if b.Type == BindObjects && b.Target.Service != "" {
			uses = append(uses, Use{Worker: b.Target.Service, Kind: KindClass})
		} else if b.Target != nil && b.Target.Service != "" {
			uses = append(uses, Use{Worker: b.Target.Service})
		} else if b.Type == BindQueue {
			uses = append(uses, Use{Queue: b.Target.ID})
		} else if b.Kind() != "" {
			uses = append(uses, Use{Kind: b.Kind(), Resource: b.Target.ID})
		}
	}
	return uses
}

func (m *Manifest) contents() []*Content {
	var all []*Content
	for i := range m.Modules {
		all = append(all, &m.Modules[i].Content)
	}
	for i := range m.Bindings {
		if c := &m.Bindings[i].Content; c.Blob != "" || c.Data != nil {
			all = append(all, c)
		}
	}
	return all
}

// blobs is contents, and what is stored with the bundle without being part of it.
func (m *Manifest) blobs() []*Content {
	all := m.contents()
	for i := range m.SourceMaps {
		all = append(all, &m.SourceMaps[i].Content)
	}
	if m.Python != nil {
		all = append(all, &m.Python.Content)
	}
	return all
}

// Size is the bundle's size in bytes. Only a Python Worker's packages count as they are compressed.
func (m *Manifest) Size() (total int) {
	for _, c := range m.contents() {
		total += max(c.Size, len(c.Data))
	}
	return total
}

// SaveManifest stores a manifest and its content, with the secrets sealed.
func (c *Catalog) SaveManifest(ctx context.Context, m Manifest) (id blob.ID, err error) {
	m.Format = documentFormat
	m.Modules = slices.Clone(m.Modules)
	m.Bindings = slices.Clone(m.Bindings)
	m.SourceMaps = slices.Clone(m.SourceMaps)
	if m.Python != nil {
		m.Python = new(*m.Python)
	}
	err = eachContent(m.blobs(), func(content *Content) (err error) {
		if content.Blob == "" {
			content.Size = len(content.Data)
			content.Blob, err = c.blobs.Put(ctx, content.Data)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	for i := range m.Bindings {
		if b := &m.Bindings[i]; b.Type == BindSecretText && b.Sealed == nil {
			b.Sealed = c.key.Seal(string(m.Worker), []byte(b.Text))
			b.Text = ""
		}
	}
	return c.writeDocument(ctx, m)
}

// Manifest reads a manifest and opens its secrets. It does not read the content.
func (c *Catalog) Manifest(ctx context.Context, id blob.ID) (*Manifest, error) {
	m := new(Manifest)
	if err := c.readDocument(ctx, id, m); err != nil {
		return nil, err
	}
	for i := range m.Bindings {
		if b := &m.Bindings[i]; b.Sealed != nil {
			if secret, err := c.key.Open(string(m.Worker), b.Sealed); err == nil {
				b.Sealed = nil
				b.Text = string(secret)
			}
		}
	}
	return m, nil
}

// LostSecrets names those that the cluster key does not open, in a manifest that Catalog.Manifest returned.
// Such a version must not serve: code that compares a caller's password with a missing secret may let anyone in.
func (m *Manifest) LostSecrets() (names []string) {
	for _, b := range m.Bindings {
		if b.Sealed != nil {
			names = append(names, b.Name)
		}
	}
	return names
}

// ReadContent fills in the Data that the manifest lacks.
func (c *Catalog) ReadContent(ctx context.Context, m *Manifest) error {
	return eachContent(m.contents(), func(content *Content) (err error) {
		if content.Data == nil && content.Blob != "" {
			content.Data, err = c.blobs.Get(ctx, content.Blob)
		}
		return err
	})
}

// eachContent works on several at once, as a bundle may have hundreds of files and each may take a round trip to the store.
func eachContent(contents []*Content, do func(*Content) error) error {
	work, failed := errgroup.WithContext(context.Background())
	work.SetLimit(16)
	for _, content := range contents {
		if failed.Err() == nil {
			work.Go(func() error { return do(content) })
		}
	}
	if err := work.Wait(); err != nil {
		return unavailable(err)
	}
	return nil
}

// ReadBlob returns a content's bytes.
func (c *Catalog) ReadBlob(ctx context.Context, id blob.ID) ([]byte, error) {
	return c.blobs.Get(ctx, id)
}
