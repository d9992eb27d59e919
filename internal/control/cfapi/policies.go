package cfapi

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// Cloudflare gives a token policies, and Hearth scopes. Each scope is a permission group. Cloudflare's
// own groups are refused: they are narrower, and a token must not get more than was asked for.

const (
	accountResource = "com.cloudflare.api.account"
	maxPolicies     = 16
)

type permissionGroup struct {
	ID     string   `json:"id"`
	Name   string   `json:"name"`
	Scopes []string `json:"scopes"`

	scope string
}

var permissionGroups = func() (groups []permissionGroup) {
	for _, scope := range catalog.Scopes {
		title := strings.ToUpper(scope[:1]) + scope[1:]
		for _, group := range []permissionGroup{{Name: title + " Read", scope: scope + ":read"}, {Name: title + " Write", scope: scope}} {
			group.ID = catalog.StableID("permission-group", group.scope)
			group.Scopes = []string{accountResource}
			groups = append(groups, group)
		}
	}
	return groups
}()

type policy struct {
	Effect    string         `json:"effect"`
	Groups    []idView       `json:"permission_groups"`
	Resources map[string]any `json:"resources"`
}

func wholeAccount(id string) map[string]any { return map[string]any{accountResource + "." + id: "*"} }

func scopesOf(policies []policy, account string) (scopes []string, _ error) {
	if err := catalog.Between("the number of policies", len(policies), 1, maxPolicies); err != nil {
		return nil, err
	}
	for _, p := range policies {
		// The values are compared only with a string, which any type can be.
		if p.Effect != "allow" || !maps.Equal(wholeAccount(account), p.Resources) {
			return nil, apierror.Invalid(`a policy must have the effect "allow", and the resources {"%s.%s": "*"}. Hearth has no narrower ones`,
				accountResource, account)
		}
		if err := catalog.Between("the number of a policy's permission groups", len(p.Groups), 1, len(permissionGroups)); err != nil {
			return nil, err
		}
		for _, given := range p.Groups {
			i := slices.IndexFunc(permissionGroups, func(group permissionGroup) bool { return group.ID == given.ID })
			if i < 0 {
				return nil, apierror.Invalid("Hearth has no permission group %.80q. List its own at /accounts/%s/tokens/permission_groups", given.ID, account)
			}
			scopes = append(scopes, permissionGroups[i].scope)
		}
	}
	slices.Sort(scopes)
	return slices.Compact(scopes), nil
}

// policiesOf describes a token that was made with scopes.
func policiesOf(token catalog.Token) json.RawMessage {
	only := policy{Effect: "allow", Resources: wholeAccount(token.Account)}
	scopes := token.Scopes
	if len(scopes) == 0 {
		scopes = catalog.Scopes
	}
	for _, group := range permissionGroups {
		if slices.Contains(scopes, group.scope) {
			only.Groups = append(only.Groups, idView{group.ID})
		}
	}
	text, _ := json.Marshal([]policy{only})
	return text
}
