// Package dashboard serves pages over the API. They hold no data: the browser asks for that, with its user's token.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"strings"
	"sync"

	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
)

// Path is where it is served.
const Path = "/dashboard/"

// The folder static has what is served as it is. scripts/generate makes its libraries from npm's packages.
//
//go:embed page/*.ts page/*.tsx page/static
var embedded embed.FS

// Handler serves Path and what is below it.
func Handler() http.Handler {
	page, _ := fs.Sub(embedded, "page")
	script := sync.OnceValues(func() ([]byte, error) { return esbundle.Page(page, "main.tsx", Path+"static/libraries.js") })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy",
			"default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-cache")
		switch name := strings.TrimPrefix(r.URL.Path, Path); {
		case strings.HasPrefix(name, "static/"):
			http.ServeFileFS(w, r, page, name)
		case name == "main.js":
			serveScript(w, script)
		default:
			// The script shows the page that the URL names.
			http.ServeFileFS(w, r, page, "static/index.html")
		}
	})
}

func serveScript(w http.ResponseWriter, script func() ([]byte, error)) {
	code, err := script()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
	_, _ = w.Write(code)
}
