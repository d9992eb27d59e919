// Package rest is what the two halves of the API have in common: it routes a request, checks its
// token against the route's declared access, and wraps the result in Cloudflare's form of reply.
package rest

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/httpx/pace"
)

// maxDrained is how much of a failed request's body is read and dropped.
const maxDrained = 1 << 30

// Config is what a Server is made from.
type Config struct {
	Catalog *catalog.Catalog
	// Resolver looks up the records by which tenants prove that a domain is theirs.
	Resolver *net.Resolver
	Log      *slog.Logger
}

// Server is an http.Handler.
type Server struct {
	config Config
	mux    *http.ServeMux
	routes map[string]Access
	// lastStrangerSync is when a token that the node did not know last made it read the store, in Unix nanoseconds.
	lastStrangerSync atomic.Int64
	marks            *lru.Cache[mark, struct{}]
}

// New returns a server that has no routes but the answer for an unknown one.
func New(config Config) *Server {
	s := &Server{config: config, mux: http.NewServeMux(), routes: map[string]Access{}}
	s.marks, _ = lru.New[mark, struct{}](keptMarks)
	s.Route("/", AnyToken, func(c *Call) (any, error) {
		// Tools take a 404 to mean that what they asked for is gone.
		return nil, apierror.New(http.StatusNotImplemented, apierror.CodeNoRoute,
			"Hearth does not support %s %.300q. If a binding or a setting needs it, remove that; see docs/compatibility.md",
			c.Method, c.URL.Path)
	})
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		defer pace.Body(w, r)()
	}
	s.mux.ServeHTTP(w, r)
}

// Routes returns the patterns that are served, with what each asks of a token.
func (s *Server) Routes() map[string]Access { return maps.Clone(s.routes) }

// Call is a request whose token has been checked.
type Call struct {
	*http.Request
	// Ctx is the request's context, with the Actor for the audit log.
	Ctx   context.Context
	Token *catalog.Token
	Actor *catalog.Actor
	// Snapshot has every change that was acknowledged before the call, unless the store is down.
	Snapshot *catalog.Snapshot

	server *Server
}

// Handler returns a value to be sent as JSON, a Page, a Noted or a Download.
type Handler func(*Call) (result any, err error)

// Route serves a pattern to the tokens that have the access. It refuses a compressed body,
// which could grow past any limit.
func (s *Server) Route(pattern string, needs Access, handle Handler) {
	s.RouteOpaque(pattern, needs, func(c *Call) (any, error) {
		encoding := c.Header.Get("Content-Encoding")
		if c.ContentLength != 0 && encoding != "" && encoding != "identity" {
			return nil, apierror.New(http.StatusUnsupportedMediaType, apierror.CodeInvalid,
				"the API takes no compressed body. Send it without Content-Encoding")
		}
		return handle(c)
	})
}

// RouteOpaque is Route for a body that is stored as it comes, whatever its encoding.
func (s *Server) RouteOpaque(pattern string, needs Access, handle Handler) {
	s.routes[pattern] = needs
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c, err := s.authorize(r, needs)
		if err == nil {
			err = s.refuseRepeat(c)
		}
		if err != nil {
			s.respond(w, r, nil, err)
			return
		}
		result, err := handle(c)
		if err != nil {
			// A client that is still uploading would see a reset in place of the error.
			_, _ = io.CopyN(io.Discard, r.Body, maxDrained)
		}
		s.respond(w, r, result, err)
	})
}

// RouteWithoutToken serves a pattern whose handler checks a grant itself.
// A handler that has written its own response returns nil and no error.
func (s *Server) RouteWithoutToken(pattern string, handle func(http.ResponseWriter, *http.Request) (any, error)) {
	s.routes[pattern] = Access{grant: true}
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		result, err := handle(w, r)
		if result != nil || err != nil {
			s.respond(w, r, result, err)
		}
	})
}

// Update commits a change to the catalog, and returns when the cluster serves it.
func (c *Call) Update(edit func(*catalog.Tx) error) error {
	if err := c.server.updateWithProofs(c.Ctx, edit); err != nil {
		return err
	}
	c.Refresh()
	return nil
}

// UpdateAccount is Update for an edit that returns the account which it is about. The audit log files the change under that.
func (c *Call) UpdateAccount(edit func(*catalog.Tx) (catalog.Account, error)) (account catalog.Account, err error) {
	err = c.Update(func(tx *catalog.Tx) (err error) {
		account, err = edit(tx)
		c.Actor.Account = account.ID
		c.Actor.Detail = account.Name
		return err
	})
	return account, err
}

// Refresh brings Snapshot up to date, after a change that was not made by Update.
func (c *Call) Refresh() { c.Snapshot = c.server.config.Catalog.Snapshot() }
