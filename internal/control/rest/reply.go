package rest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/httpx/pace"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// reply is the body of every answer in JSON.
type reply struct {
	Success  bool              `json:"success"`
	Errors   []*apierror.Error `json:"errors"`
	Messages []message         `json:"messages"`
	Result   any               `json:"result"`
	Info     any               `json:"result_info,omitempty"`
}

type message struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// codeNotice is the lowest code that Cloudflare's schema allows a message.
const codeNotice = 1000

// Noted is a result that comes with things that its caller should know.
type Noted struct {
	Result  any
	Notices []string
}

// Empty is the result {}.
type Empty struct{}

// List returns a list that is [] in JSON when it is empty, not null.
func List[T any](items []T) []T { return append([]T{}, items...) }

// Page is a result that is one page of a list. Info says which.
type Page struct {
	Items any
	Info  any
}

type pageInfo struct {
	Page       int `json:"page"`
	PerPage    int `json:"per_page"`
	Count      int `json:"count"`
	TotalCount int `json:"total_count"`
	TotalPages int `json:"total_pages"`
}

// PageOf cuts out the page that the query asks for. With no per_page, the first has everything.
func PageOf[T any](query url.Values, all []T) Page {
	size, _ := strconv.Atoi(query.Get("per_page"))
	if size <= 0 || size > len(all) {
		size = max(len(all), 1)
	}
	// The upper bound keeps the products below from overflowing.
	number, _ := strconv.Atoi(query.Get("page"))
	number = min(max(number, 1), len(all)+2)

	return NewPage(all[min((number-1)*size, len(all)):min(number*size, len(all))], number, size, len(all))
}

// NewPage returns one page of a list that has a total of items.
func NewPage[T any](items []T, number, size, total int) Page {
	return Page{Items: List(items), Info: pageInfo{
		Page:       number,
		PerPage:    size,
		Count:      len(items),
		TotalCount: total,
		TotalPages: max((total+size-1)/size, 1),
	}}
}

// Download is a result that is a body of its own, not JSON. Header and Close may be nil.
type Download struct {
	Header http.Header
	Body   io.Reader
	Close  func()
	// Size is the body's, if it is known and above 0.
	Size int64
}

func (d Download) send(w http.ResponseWriter) {
	if d.Close != nil {
		defer d.Close()
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	relay.CopyHeader(w.Header(), d.Header)
	// A proxy that compresses would drop Content-Length.
	if d.Size > 0 {
		w.Header().Set("Hearth-Size", strconv.FormatInt(d.Size, 10))
	}
	// A tenant's bytes must not run as a page of the API's origin.
	w.Header().Set("Content-Security-Policy", "sandbox")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	guarded, stop := pace.Response(w)
	defer stop()
	if _, err := io.Copy(guarded, d.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

func (s *Server) respond(w http.ResponseWriter, r *http.Request, result any, err error) {
	status := http.StatusOK
	body := reply{Success: err == nil, Errors: []*apierror.Error{}, Messages: []message{}}
	if noted, isNoted := result.(Noted); isNoted {
		result = noted.Result
		for _, notice := range noted.Notices {
			body.Messages = append(body.Messages, message{Code: codeNotice, Message: notice})
		}
	}
	download, isDownload := result.(Download)
	page, isPage := result.(Page)
	switch {
	case err != nil:
		failure := apierror.Of(err)
		status = failure.Status
		body.Errors = append(body.Errors, failure)
		if status == http.StatusNotImplemented {
			// Cloudflare's SDKs would send the call again, as they do for any other 5xx.
			w.Header().Set("X-Should-Retry", "false")
		} else if status >= http.StatusInternalServerError && r.Context().Err() == nil {
			s.config.Log.Error("an API call failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
	case isDownload:
		download.send(w)
		return
	case isPage:
		body.Result = page.Items
		body.Info = page.Info
	default:
		body.Result = result
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
