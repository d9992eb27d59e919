package bindings

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/bindings/ratelimit"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
)

// rateLimit answers limit(), whose options are the query. js/ratelimit.ts has checked those. The status is 204 or 429.
func (c *Calls) rateLimit(account string, b *catalog.Binding, w http.ResponseWriter, r *http.Request) error {
	var settings struct {
		// Namespace is text or a number.
		Namespace json.RawMessage
		Limit     float64
		Period    int64
	}
	_ = json.Unmarshal(b.Target.Props, &settings)
	use := ratelimit.Use{Limit: settings.Limit, Period: settings.Period, Delta: 1}
	if jsonheader.Decode(r.URL.RawQuery, &use) != nil {
		return refusal("The rate limit's options cannot be read.")
	}
	use.Account = account
	use.Namespace = strings.Trim(string(settings.Namespace), `"`)
	isWithin, err := c.RateLimits.Take(r.Context(), use)
	if err != nil {
		return refusal(err.Error())
	}
	if isWithin {
		w.WriteHeader(http.StatusNoContent)
	} else {
		w.Header().Set("Content-Length", "0")
		w.WriteHeader(http.StatusTooManyRequests)
	}
	return nil
}
