package bindings

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"encoding/json"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// grant is a stub that one Worker has passed to another. js/grants.ts in package workerd makes it.
type grant struct {
	Issuer catalog.WorkerKey
	// Sealed is the destination, under the issuer's key. Worker code may know its own key, so a
	// grant proves only that the issuer could have made the call itself.
	Sealed string
}

var (
	errNoBinding = refusal("The Worker has no such binding.")
	errBadGrant  = refusal("The stub does not come from a Worker of this account.")
)

// stubBindings has the bindings to services and classes of the versions that have lately passed stubs on.
// A manifest never changes, and is named by its hash.
var stubBindings, _ = lru.New[blob.ID, []catalog.Binding](1024)

// bindingOf returns the binding that a call is for. If the destination is a grant, it is replaced by what that holds.
func (c *Calls) bindingOf(ctx context.Context, caller *invocation.Caller, d *destination) (*catalog.Binding, error) {
	if d.Grant == nil {
		if b := caller.Bindings[d.Binding]; b != nil {
			return b, nil
		}
		return nil, errNoBinding
	}
	issuer := d.Grant.Issuer
	opened, ok := d.Grant.open(c.Catalog.GrantKey(issuer))
	if !ok || issuer.Account() != caller.Worker.Account() {
		return nil, errBadGrant
	}
	opened.Call = d.Call
	opened.Awaits = d.Awaits
	*d = opened
	if d.Exported == "" {
		return c.grantedBinding(ctx, issuer, d.Binding)
	}
	// No terms would hold for a user Worker that was called in this way.
	if issuer.Namespace() != "" {
		return nil, refusal("A Worker in a dispatch namespace can pass the stubs of ctx.exports only to its own objects.")
	}
	target := &catalog.Target{Service: issuer.Name(), Props: d.Props}
	if d.Exported != "default" {
		target.Entrypoint = d.Exported
	}
	return &catalog.Binding{Type: catalog.BindService, Target: target}, nil
}

func (g *grant) open(key []byte) (d destination, ok bool) {
	// These fail only for a key of another length.
	block, _ := aes.NewCipher(key)
	box, _ := cipher.NewGCMWithRandomNonce(block)
	sealed, err := hex.DecodeString(g.Sealed)
	if err != nil {
		return d, false
	}
	text, err := box.Open(nil, nil, sealed, nil)
	return d, err == nil && json.Unmarshal(text, &d) == nil
}

// grantedBinding looks among the bindings of the issuer's live version, so that a grant ends with its binding.
func (c *Calls) grantedBinding(ctx context.Context, issuer catalog.WorkerKey, name string) (*catalog.Binding, error) {
	live, deployed := c.Catalog.Snapshot().LiveRef(catalog.Ref{Worker: issuer}, 0)
	if !deployed {
		return nil, dispatch.NotFound(issuer.Name())
	}
	stubs, known := stubBindings.Get(live.Manifest)
	if !known {
		m, err := c.Catalog.Manifest(ctx, live.Manifest)
		if err != nil {
			return nil, err
		}
		stubs = slices.DeleteFunc(slices.Concat(m.OwnBindings(), m.Bindings), func(b catalog.Binding) bool {
			return !b.CallsWorker() && b.Type != catalog.BindObjects
		})
		stubBindings.Add(live.Manifest, stubs)
	}
	if at := slices.IndexFunc(stubs, func(b catalog.Binding) bool { return b.Name == name }); at >= 0 {
		return &stubs[at], nil
	}
	return nil, refusal("The Worker that passed this stub on has no such service or class.")
}
