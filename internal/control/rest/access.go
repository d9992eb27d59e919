package rest

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

const (
	// syncTimeout bounds a call's wait for the newest catalog. While the store is down, the last
	// snapshot serves reads, and writes fail on their own.
	syncTimeout = 2 * time.Second
	// strangerSyncEvery spaces the reads of the store that unknown tokens can cause.
	strangerSyncEvery = time.Second
)

// Access is what a route asks of a token. A route with {account} in its path also asks that the
// token be that account's, or the operator's. One with {script} asks that it reach that Worker.
type Access struct {
	operator, grant bool
	scope           string
	write           bool
	// filtered is set if the handler shows a token that is limited to some Workers only what is theirs.
	filtered bool
}

// What routes ask.
var (
	// AnyToken is for what every token may know, such as whose it is.
	AnyToken = Access{}
	Operator = Access{operator: true}

	ReadWorkers  = Access{scope: "workers"}
	WriteWorkers = Access{scope: "workers", write: true}
	ReadStorage  = Access{scope: "storage"}
	WriteStorage = Access{scope: "storage", write: true}
	ReadZones    = Access{scope: "zones"}
	WriteZones   = Access{scope: "zones", write: true}

	// ListWorkers is ReadWorkers for a handler that asks Call.Reaches.
	ListWorkers = Access{scope: "workers", filtered: true}
)

func (a Access) String() string {
	switch {
	case a.operator:
		return "operator"
	case a.grant:
		return "grant"
	case a.scope == "":
		return "any token"
	case a.filtered:
		return "list " + a.scope
	case a.write:
		return "write " + a.scope
	}
	return "read " + a.scope
}

// Unauthorized is for a caller who is not known.
func Unauthorized(format string, args ...any) error {
	return apierror.New(http.StatusUnauthorized, apierror.CodeAuthentication, "Authentication error: "+format, args...)
}

// Forbidden is for a caller who is known, and may not.
func Forbidden(format string, args ...any) error {
	return apierror.New(http.StatusForbidden, apierror.CodeAuthentication, "Authentication error: "+format, args...)
}

func (s *Server) authorize(r *http.Request, needs Access) (*Call, error) {
	token, snapshot, err := s.authenticate(r)
	if err != nil {
		return nil, err
	}
	account := r.PathValue("account")
	if zone := snapshot.ZoneByID(r.PathValue("zone")); zone != nil && token.Operator {
		account = zone.Account
	}
	switch {
	case token.Operator && snapshot.Accounts.Get(account) != nil:
		if snapshot.Accounts.Get(account).IsDeleted() {
			return nil, apierror.NotFound("the account has been deleted. Until it is purged, hearth account undelete brings it back")
		}
		token = ActingFor(token, account)
	case account != "" && account != token.Account:
		return nil, Forbidden(
			"the API token is for account %s. Set CLOUDFLARE_ACCOUNT_ID to that, and remove account_id from wrangler's config",
			token.Account)
	case needs.operator && !token.Operator:
		return nil, Forbidden("this needs an operator's token, such as HEARTH_API_TOKEN")
	case needs.scope != "" && !token.Allows(needs.scope, needs.write):
		return nil, Forbidden("this needs the scope %q, and the API token has %s", needs.scope,
			strings.Join(token.Scopes, ", "))
	}
	if err := cmp.Or(checkWorker(r, token, needs), checkSuspension(r, snapshot, token, needs)); err != nil {
		return nil, err
	}
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	actor := &catalog.Actor{
		Token:     token.ID,
		TokenName: token.Name,
		Account:   token.Account,
		Caller:    token.Account,
		Address:   address,
		Method:    r.Method,
		Path:      r.URL.Path[:min(len(r.URL.Path), 1024)],
	}
	ctx := catalog.WithActor(r.Context(), actor)
	return &Call{Request: r, Ctx: ctx, Token: token, Actor: actor, Snapshot: snapshot, server: s}, nil
}

// checkWorker keeps a token that is limited to some Workers from the others, and from what is about all Workers.
func checkWorker(r *http.Request, token *catalog.Token, needs Access) error {
	isAboutAll := r.PathValue("script") == "" && needs.scope == "workers" && !needs.filtered
	isAnothers := r.PathValue("script") != "" && !token.Reaches(r.PathValue("namespace"), r.PathValue("script"))
	if token.IsLimited() && (isAboutAll || isAnothers) {
		return Forbidden("the API token is only for the Workers %s", strings.Join(token.Workers, ", "))
	}
	return nil
}

// checkSuspension leaves the tokens of a suspended account only what any token may know. A token that is
// limited to some Workers cannot change a suspended one, or it could delete that and deploy it anew.
func checkSuspension(r *http.Request, snapshot *catalog.Snapshot, token *catalog.Token, needs Access) error {
	if !token.Operator && needs.scope != "" && snapshot.IsAccountSuspended(token.Account) {
		return Forbidden("the account is suspended. Ask the operator to resume it")
	}
	if token.IsLimited() && needs.write {
		if w, err := snapshot.UserWorker(token.Account, r.PathValue("namespace"), r.PathValue("script")); err == nil && w.Suspended {
			return Forbidden("the Worker is suspended. Ask the account's owner to resume it")
		}
	}
	return nil
}

// Reaches reports whether the call's token may know of a Worker.
func (c *Call) Reaches(worker catalog.WorkerKey) bool {
	switch {
	case c.Token.Operator:
		return true
	case worker.Account() != c.Token.Account:
		return false
	case worker.IsStorage():
		return c.Token.Allows("storage", false) && !c.Token.IsLimited()
	}
	return c.Token.Allows("workers", false) && c.Snapshot.Reaches(c.Token.Reach, worker)
}

// authenticate returns the request's token, and the snapshot in which it was found.
func (s *Server) authenticate(r *http.Request) (*catalog.Token, *catalog.Snapshot, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, nil, Unauthorized(`there is no API token. Run: eval "$(hearth env)"`)
	}
	secret = strings.TrimSpace(secret)

	// A known token may have been revoked on another node, and an unknown one made there. But
	// anyone can send an unknown one, so those may cause a read of the store only now and then.
	snapshot := s.config.Catalog.Snapshot()
	if snapshot.Authenticate(secret) != nil || s.strangerMaySync() {
		ctx, cancel := context.WithTimeout(r.Context(), syncTimeout)
		defer cancel()
		snapshot, _ = s.config.Catalog.Sync(ctx)
	}
	token := snapshot.Authenticate(secret)
	switch {
	case token == nil:
		return nil, nil, Unauthorized(`this cluster does not know the API token. Run: eval "$(hearth env)"`)
	case token.Expired(time.Now()):
		return nil, nil, Unauthorized(
			"the API token expired at %s. Ask the operator for a new one", token.Expires.Format(time.RFC3339))
	}
	return token, snapshot, nil
}

func (s *Server) strangerMaySync() bool {
	last := s.lastStrangerSync.Load()
	now := time.Now().UnixNano()
	return time.Duration(now-last).Abs() >= strangerSyncEvery && s.lastStrangerSync.CompareAndSwap(last, now)
}

// ActingFor returns a token as one of the account. It is for the operator's, which may act for any.
func ActingFor(token *catalog.Token, account string) *catalog.Token {
	acting := *token
	acting.Account = account
	return &acting
}
