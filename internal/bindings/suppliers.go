package bindings

import (
	"encoding/json"
	"fmt"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/invocation"
)

// supplierProps is a supplier's ctx.props. The node makes it, so the supplier can trust it, but for
// the settings, which are whatever the caller's config has.
type supplierProps struct {
	Account     string          `json:"account"`
	AccountName string          `json:"accountName"`
	Worker      string          `json:"worker"`
	Namespace   string          `json:"namespace,omitempty"`
	Binding     string          `json:"binding"`
	Type        string          `json:"type"`
	Settings    json.RawMessage `json:"settings"`
}

// resolveSupplier sends a call to the Worker that the operator has named for the binding's type.
// Like a call for state it is no step of the caller's flow: workerd's own classes cannot say which that is.
func (c *Calls) resolveSupplier(caller catalog.WorkerKey, b *catalog.Binding) (to callee, err error) {
	snapshot := c.Catalog.Snapshot()
	supplier, ok := snapshot.Supplier(b.APIType())
	if !ok {
		return to, refusal(fmt.Sprintf("No Worker supplies bindings of the type %s any more. Ask the operator.", b.APIType()))
	}
	if supplier.Worker == caller {
		return to, refusal("A Worker cannot use a binding that it supplies itself.")
	}
	props := supplierProps{
		Account:  caller.Account(),
		Worker:   caller.Name(),
		Binding:  b.Name,
		Type:     b.APIType(),
		Settings: b.Target.Props,
	}
	if account := snapshot.Accounts.Get(caller.Account()); account != nil {
		props.AccountName = account.Name
	}
	if namespace := snapshot.NamespaceOf(caller); namespace != nil {
		props.Namespace = namespace.Name
	}
	encoded, _ := json.Marshal(props)
	to.worker = supplier.Worker
	to.context = invocation.Stored(supplier.Worker, invocation.Entry{Entrypoint: supplier.Entrypoint, Props: encoded})
	return to, nil
}
