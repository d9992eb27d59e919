// Package dashboard serves pages over the API. They hold no data: the browser asks for that, with the operator's token.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"sync"

	"github.com/hearth-workers/hearth/internal/runtime/esbundle"
)

// Path is where it is served.
const Path = "/dashboard/"

//go:embed page/*.ts page/*.html page/*.css
var embedded embed.FS

// Handler serves Path and what is below it.
func Handler() http.Handler {
	page, _ := fs.Sub(embedded, "page")
	script := sync.OnceValues(func() ([]byte, error) { return esbundle.Embedded(page, "main.ts") })
	files := http.StripPrefix(Path, http.FileServerFS(page))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy",
			"default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-cache")
		if r.URL.Path != Path+"main.js" {
			files.ServeHTTP(w, r)
		} else if code, err := script(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			h.Set("Content-Type", "text/javascript; charset=utf-8")
			_, _ = w.Write(code)
		}
	})
}
