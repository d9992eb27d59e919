package cfapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// Only an operator manages tokens. A tenant's token that could make others would outlast its own expiry or revocation.

func (a *api) routeTokens() {
	const all, one = account + "/tokens", account + "/tokens/{id}"
	a.route("GET "+all+"/permission_groups", rest.AnyToken, func(c *call) (any, error) {
		return slices.DeleteFunc(slices.Clone(permissionGroups), func(group permissionGroup) bool {
			return !matches(c.URL.Query(), "name", group.Name) || !matches(c.URL.Query(), "scope", accountResource)
		}), nil
	})
	a.route("GET "+all, rest.Operator, listTokens)
	a.route("POST "+all, rest.Operator, createToken)
	a.route("GET "+one, rest.Operator, func(c *call) (any, error) {
		_, token, err := c.Snapshot.FindToken(c.Token.Account, c.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return viewToken(token.Token), nil
	})
	a.route("PUT "+one, rest.Operator, editToken)
	a.route("PUT "+one+"/value", rest.Operator, func(c *call) (any, error) {
		var secret string
		err := c.Update(func(tx *catalog.Tx) (err error) {
			secret, err = tx.RollToken(c.Token.Account, c.PathValue("id"))
			return err
		})
		return secret, err
	})
	a.route("DELETE "+one, rest.Operator, func(c *call) (any, error) {
		return idView{c.PathValue("id")}, c.Update(func(tx *catalog.Tx) error {
			if _, _, err := tx.FindToken(c.Token.Account, c.PathValue("id")); err != nil {
				return err
			}
			return tx.RevokeToken(c.PathValue("id"))
		})
	})
}

type tokenView struct {
	ID       string          `json:"id"`
	Name     string          `json:"name"`
	Status   string          `json:"status"`
	Created  time.Time       `json:"issued_on"`
	Expires  time.Time       `json:"expires_on,omitzero"`
	Policies json.RawMessage `json:"policies"`
	Secret   string          `json:"value,omitempty"`
}

func viewToken(token catalog.Token) tokenView {
	view := tokenView{ID: token.ID, Name: token.Name, Status: "active", Created: token.Created, Expires: token.Expires, Policies: token.Policies}
	if view.Policies == nil {
		view.Policies = policiesOf(token)
	}
	if token.Expired(time.Now()) {
		view.Status = "expired"
	}
	return view
}

func listTokens(c *call) (any, error) {
	var views []tokenView
	for _, token := range c.Snapshot.Tokens.Prefix("") {
		if token.Account == c.Token.Account && !token.Operator {
			views = append(views, viewToken(token.Token))
		}
	}
	slices.SortFunc(views, func(a, b tokenView) int { return a.Created.Compare(b.Created) })
	if c.URL.Query().Get("direction") == "desc" {
		slices.Reverse(views)
	}
	return page(c, views), nil
}

// readToken returns what gives a token the settings in the request.
func readToken(c *call) (apply func(*catalog.Token), _ error) {
	var fields, condition fieldSet
	var given catalog.Token
	var policies []policy
	err := cmp.Or(c.Decode(&fields), fields.take("name", &given.Name), fields.take("expires_on", &given.Expires),
		fields.take("policies", &policies), fields.take("condition", &condition), fields.takeChoice("status", new(""), "active"))
	fields.skip("id", "issued_on", "modified_on", "last_used_on")
	if err = cmp.Or(err, fields.refuseUnknown(""), condition.refuseUnknown("condition.")); err != nil {
		return nil, err
	}
	if given.Name == "" {
		return nil, apierror.Invalid("the token needs a name")
	}
	if given.Scopes, err = scopesOf(policies, c.Token.Account); err != nil {
		return nil, err
	}
	c.Actor.Detail = given.Name
	return func(token *catalog.Token) {
		token.Name = given.Name
		token.Expires = given.Expires
		token.Scopes = given.Scopes
		token.Policies, _ = json.Marshal(policies)
	}, nil
}

func createToken(c *call) (any, error) {
	apply, err := readToken(c)
	if err != nil {
		return nil, err
	}
	var view tokenView
	err = c.Update(func(tx *catalog.Tx) error {
		token := catalog.Token{Account: c.Token.Account}
		apply(&token)
		token, secret, err := tx.AddToken(token)
		view = viewToken(token)
		view.Secret = secret
		return err
	})
	return view, err
}

func editToken(c *call) (any, error) {
	apply, err := readToken(c)
	if err != nil {
		return nil, err
	}
	var token catalog.Token
	err = c.Update(func(tx *catalog.Tx) (err error) {
		token, err = tx.EditToken(c.Token.Account, c.PathValue("id"), apply)
		return err
	})
	return viewToken(token), err
}
