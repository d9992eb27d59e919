package catalog

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// Supplier is the Worker that answers for a type of binding which only Cloudflare hosts, such as "ai".
type Supplier struct {
	Type       string    `json:"type"`
	Worker     WorkerKey `json:"worker"`
	Entrypoint string    `json:"entrypoint,omitempty"`
}

// supplierSetting, followed by a type, is the cluster's setting that has its Supplier as JSON.
const supplierSetting = "supplier/"

var bindingType = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// Supplier returns the one for a type, if there is one.
func (s *Snapshot) Supplier(kind string) (supplier Supplier, ok bool) {
	err := json.Unmarshal([]byte(s.setting(supplierSetting+kind)), &supplier)
	return supplier, err == nil
}

// Suppliers lists them all, by type.
func (s *Snapshot) Suppliers() (all []Supplier) {
	for name := range s.Settings.Prefix(supplierSetting) {
		if supplier, ok := s.Supplier(strings.TrimPrefix(name, supplierSetting)); ok {
			all = append(all, supplier)
		}
	}
	return all
}

// SetSupplier adds a type's supplier, or replaces it.
func (tx *Tx) SetSupplier(supplier Supplier) error {
	if !bindingType.MatchString(supplier.Type) {
		return fail(ErrInvalid, "binding type %.100q: use its name in Cloudflare's API, such as ai or vectorize",
			supplier.Type)
	}
	if slices.Contains(ownTypes, supplier.Type) {
		return fail(ErrInvalid, "Hearth has bindings of the type %s itself", supplier.Type)
	}
	if _, err := tx.Worker(supplier.Worker); err != nil {
		return err
	}
	text, _ := json.Marshal(supplier)
	put(tx, &tx.Settings, supplierSetting+supplier.Type, string(text))
	return nil
}

// RemoveSupplier leaves a type without one. Calls through bindings of that type then fail.
func (tx *Tx) RemoveSupplier(kind string) error {
	if _, ok := tx.Supplier(kind); !ok {
		return fail(ErrNotFound, "no Worker supplies the type %.100q. List them with: hearth binding list", kind)
	}
	remove(tx, &tx.Settings, supplierSetting+kind)
	return nil
}
