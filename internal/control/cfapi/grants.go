package cfapi

import (
	"encoding/base64"
	"encoding/json"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// Wrangler makes some calls without the API token. It gets a grant for each: a
// sealed text that is good for one purpose, while its token is.

// tempFolder holds uploads that a later call will use. What is left there is collected.
const tempFolder = "temp/"

type grant[T any] struct {
	Token   string
	Account string
	Expires time.Time
	Value   T
}

func issue[T any](a *api, token *catalog.Token, purpose string, life time.Duration, value T) string {
	text, _ := json.Marshal(grant[T]{token.ID, token.Account, time.Now().Add(life), value})
	return base64.RawURLEncoding.EncodeToString(a.Key.Seal(purpose, text))
}

func redeem[T any](a *api, purpose, sealed string) (g grant[T], err error) {
	raw, _ := base64.RawURLEncoding.DecodeString(sealed)
	if text, err := a.Key.Open(purpose, raw); err != nil || json.Unmarshal(text, &g) != nil ||
		g.holder(a.Catalog.Snapshot()) == nil {
		return g, rest.Unauthorized("this link or upload token is unknown, or has expired. Run the command again")
	}
	return g, nil
}

// holder returns the grant's token, or nil if that is revoked or suspended, or the grant has expired.
func (g *grant[T]) holder(s *catalog.Snapshot) *catalog.Token {
	token := s.ValidToken(g.Token, time.Now())
	if token == nil || !time.Now().Before(g.Expires) || !token.Operator && s.IsAccountSuspended(g.Account) {
		return nil
	}
	return rest.ActingFor(&token.Token, g.Account)
}

// link is a URL of this API, as the caller reached it. scheme is "http" or "ws".
func (c *call) link(scheme, path string) string {
	if c.TLS != nil || c.Header.Get("X-Forwarded-Proto") == "https" {
		scheme += "s"
	}
	return scheme + "://" + c.Host + path
}
