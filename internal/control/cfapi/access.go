package cfapi

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// access is what a route asks of a token.
type access struct {
	operator bool
	// scope is empty for what any token may ask, such as who it is.
	scope string
	write bool
}

// accessOf goes by a route's pattern. A route that it does not know needs the scope "workers".
func accessOf(pattern string) access {
	method, path, _ := strings.Cut(pattern, " ")
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(path, part) })
	}
	needs := access{scope: "workers", write: method != http.MethodGet && !has("/tails", "/bulk/get")}
	switch {
	case has(own + "/"):
		return access{operator: true}
	case path == "" || path == account || has("/tokens/verify", "/memberships", Prefix+"/user") || path == Prefix+"/accounts",
		!needs.write && (path == Prefix+"/zones" || path == zonePath):
		return access{}
	case has("/storage/", "/d1/", "/r2/", "/queues", "/secrets_store/"):
		needs.scope = "storage"
	case has("/zones", "/waiting_rooms") && !has("/workers/"):
		needs.scope = "zones"
	}
	return needs
}

func unauthorized(status int, format string, args ...any) error {
	return problem(status, codeAuthentication, "Authentication error: "+format, args...)
}

func (a *API) authorize(r *http.Request, needs access) (*call, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, unauthorized(http.StatusUnauthorized, `there is no API token. Run: eval "$(hearth env)"`)
	}
	// While the store is down, the last snapshot serves reads, and writes fail on their own.
	ctx, cancel := context.WithTimeout(r.Context(), syncTimeout)
	defer cancel()
	snapshot, _ := a.Catalog.Sync(ctx)
	token := snapshot.Authenticate(strings.TrimSpace(secret))
	switch id := r.PathValue("account"); {
	case token == nil:
		return nil, unauthorized(http.StatusUnauthorized, `this cluster does not know the API token. Run: eval "$(hearth env)"`)
	case token.Expired(time.Now()):
		return nil, unauthorized(http.StatusUnauthorized, "the API token expired at %s. Ask the operator for a new one", token.Expires.Format(time.RFC3339))
	case token.Operator && snapshot.Accounts.Get(id) != nil:
		token = actingFor(token, id)
	case id != "" && id != token.Account:
		return nil, unauthorized(http.StatusForbidden, "the API token is for account %s. Set CLOUDFLARE_ACCOUNT_ID to that, and remove account_id from wrangler's config", token.Account)
	case needs.operator && !token.Operator:
		return nil, unauthorized(http.StatusForbidden, "this needs the operator's token, HEARTH_API_TOKEN")
	case needs.scope != "" && !token.Allows(needs.scope, needs.write):
		return nil, unauthorized(http.StatusForbidden, "this needs the scope %q, and the API token has %s", needs.scope, strings.Join(token.Scopes, ", "))
	}
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	actor := &catalog.Actor{Token: token.ID, TokenName: token.Name, Account: token.Account, Address: address, Method: r.Method, Path: r.URL.Path[:min(len(r.URL.Path), 1024)]}
	return &call{Request: r, ctx: catalog.WithActor(r.Context(), actor), token: token, actor: actor, snapshot: snapshot}, nil
}

// actingFor is the operator's token, as one of the account.
func actingFor(token *catalog.Token, account string) *catalog.Token {
	acting := *token
	acting.Account = account
	return &acting
}
