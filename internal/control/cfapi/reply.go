package cfapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// Cloudflare's error codes. Wrangler acts on several.
const (
	codeSQL            = 7500
	codeNotEmpty       = 10008
	codeNoClass        = 10061
	codeMigration      = 10079
	codeNoRoute        = 7003
	codeAuthentication = 10000
	codeInvalid        = 10001
	codeNoWorker       = 10007
	codeInternal       = 10013
	codeTaken          = 10020
	codeValidation     = 10021
	codeTooLarge       = 10027
	codeNoSecret       = 10056
	codeInherit        = 10057
	codeNoUserWorker   = 10092
	codeNoService      = 10143
	codeNoNamespace    = 100119
	codeNotDeployed    = 10215
	codeSecretsChanged = 10220
	codeNotFound       = 100146
)

// Error is an entry of a reply's errors.
type Error struct {
	Status  int    `json:"-"`
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

func problem(status, code int, format string, args ...any) *Error {
	return &Error{status, code, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return problem(http.StatusBadRequest, codeInvalid, format, args...)
}

func rejected(format string, args ...any) error {
	return problem(http.StatusBadRequest, codeValidation, format, args...)
}

func unsupported(setting string) error {
	return rejected("Hearth does not support the setting %.300q. Remove it from wrangler's config; see docs/compatibility.md", setting)
}

func classify(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	status, code := http.StatusInternalServerError, codeInternal
	switch _, broken := errors.AsType[*workerd.StartError](err); {
	case broken:
		status, code = http.StatusBadRequest, codeValidation
	case errors.Is(err, catalog.ErrUnavailable):
		status = http.StatusServiceUnavailable
	case errors.Is(err, catalog.ErrNoWorker):
		status, code = http.StatusNotFound, codeNoWorker
	case errors.Is(err, catalog.ErrNoNamespace):
		status, code = http.StatusNotFound, codeNoNamespace
	case errors.Is(err, catalog.ErrNotFound):
		status, code = http.StatusNotFound, codeNotFound
	case errors.Is(err, catalog.ErrInvalid):
		status, code = http.StatusBadRequest, codeInvalid
	case errors.Is(err, catalog.ErrTaken):
		status, code = http.StatusConflict, codeTaken
	}
	return &Error{status, code, err.Error()}
}

// paged is a result that is one page of a list.
type paged struct {
	items any
	info  object
}

// page cuts out the page that the query asks for. With no per_page, the first has everything.
func page[T any](c *call, all []T) paged {
	query := c.URL.Query()
	number, _ := strconv.Atoi(query.Get("page"))
	size, _ := strconv.Atoi(query.Get("per_page"))
	if size <= 0 || size > len(all) {
		size = max(len(all), 1)
	}
	number = min(max(number, 1), len(all)+2)
	items := append([]T{}, all[min((number-1)*size, len(all)):min(number*size, len(all))]...)
	return paged{items, object{
		"page": number, "per_page": size, "count": len(items),
		"total_count": len(all), "total_pages": max((len(all)+size-1)/size, 1),
	}}
}

func (a *API) respond(w http.ResponseWriter, r *http.Request, result any, err error) {
	if d, ok := result.(download); ok && err == nil {
		d.send(w)
		return
	}
	status, reply := http.StatusOK, object{"success": err == nil, "errors": []any{}, "messages": []any{}, "result": result}
	if p, ok := result.(paged); ok {
		reply["result"], reply["result_info"] = p.items, p.info
	}
	if err != nil {
		failure := classify(err)
		status, reply["result"], reply["errors"] = failure.Status, nil, []*Error{failure}
		if status >= http.StatusInternalServerError && r.Context().Err() == nil {
			a.Log.Error("an API call failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply)
}
