package bindings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// maxCF bounds a request's cf option, as JSON.
const maxCF = 32 << 10

// cfOptions are the members of a request's cf that can change a result. Other names cannot be
// refused, as a visitor's request that is passed on has all of request.cf there.
type cfOptions struct {
	CacheEverything     bool                   `json:"cacheEverything"`
	CacheKey            string                 `json:"cacheKey"`
	CacheTags           []string               `json:"cacheTags"`
	CacheTTL            json.Number            `json:"cacheTtl"`
	CacheTTLByStatus    map[string]json.Number `json:"cacheTtlByStatus"`
	CacheControl        string                 `json:"cacheControl"`
	CacheDeceptionArmor bool                   `json:"cacheDeceptionArmor"`
	StripETags          bool                   `json:"stripEtags"`
	StripLastModified   bool                   `json:"stripLastModified"`
	ResolveOverride     string                 `json:"resolveOverride"`
	// workerd makes these two of the option "cache".
	CacheLevel           string `json:"cacheLevel"`
	CacheForceRevalidate bool   `json:"cacheForceRevalidate"`

	// These are refused.
	Image   map[string]any `json:"image"`
	Vary    map[string]any `json:"vary"`
	Polish  string         `json:"polish"`
	GRPCWeb string         `json:"grpcWeb"`
}

func decodeCF(header http.Header) (cf cfOptions, _ error) {
	text := header.Get(workerd.CFHeader)
	if len(text) > maxCF {
		return cf, refusal(fmt.Sprintf("The cf option has %d bytes as JSON; the limit is %d.", len(text), maxCF))
	}
	if text == "" {
		return cf, nil
	}
	err := json.Unmarshal([]byte(text), &cf)
	if wrong, isWrongType := errors.AsType[*json.UnmarshalTypeError](err); isWrongType {
		return cf, refusal(fmt.Sprintf("cf.%s cannot be a %s.", wrong.Field, wrong.Value))
	}
	if err != nil {
		return cf, refusal("cf.cacheTtl and cf.cacheTtlByStatus take numbers of seconds.")
	}
	return cf, nil
}

// parseCacheOptions reads the cf of a request that is given to the Cache API.
func parseCacheOptions(header http.Header) (cache.Options, error) {
	cf, err := decodeCF(header)
	return cache.Options{Key: cf.CacheKey, Tags: cf.CacheTags}, err
}

// fetchOptions are what fetch()'s options "cf" and "cache" ask for.
type fetchOptions struct {
	cache.Options
	resolveOverride string
}

func parseFetchOptions(header http.Header) (options fetchOptions, _ error) {
	cf, err := decodeCF(header)
	if err = cmp.Or(err, cf.refuseMissing()); err != nil {
		return options, err
	}
	if cf.ResolveOverride != "" {
		if options.resolveOverride, err = route.ParseHost(cf.ResolveOverride); err != nil {
			return options, refusal("cf.resolveOverride: " + err.Error())
		}
	}
	if options.TTLByStatus, err = parseStatusTTLs(cf.CacheTTLByStatus); err != nil {
		return options, err
	}
	// workerd also writes cacheTtl and the option "cache" into cacheControl, where they are not read twice.
	if cf.CacheTTL != "" {
		options.TTL = new(wholeSeconds(cf.CacheTTL))
	} else if !cf.CacheForceRevalidate {
		options.CacheControl = cf.CacheControl
	}
	control := strings.ToLower(strings.Join(header["Cache-Control"], ","))
	options.Bypass = cf.CacheLevel == "bypass" || options.TTL != nil && *options.TTL < 0 || strings.Contains(control, "no-store")
	options.Revalidate = strings.Contains(control, "no-cache")
	options.Everything = cf.CacheEverything
	options.Key = cf.CacheKey
	options.Tags = cf.CacheTags
	options.CheckType = cf.CacheDeceptionArmor
	if cf.StripETags {
		options.Strip = append(options.Strip, "Etag")
	}
	if cf.StripLastModified {
		options.Strip = append(options.Strip, "Last-Modified")
	}
	return options, nil
}

// refuseMissing refuses the options for which Hearth has no feature.
func (cf *cfOptions) refuseMissing() error {
	switch {
	case cf.Image != nil:
		return refusal("Hearth does not transform images, so it refuses cf.image. Use an Images binding that the operator supplies.")
	case cf.Polish != "" && cf.Polish != "off":
		return refusal("Hearth does not recompress images, so it refuses cf.polish. Leave the option out.")
	case cf.Vary != nil:
		return refusal("Hearth keeps a variant for each value that Vary names, and refuses cf.vary. Leave the option out, or use cf.cacheKey.")
	case cf.GRPCWeb != "" && cf.GRPCWeb != "passthrough":
		return refusal(`Hearth does not speak gRPC, so cf.grpcWeb must be "passthrough".`)
	}
	return nil
}

// wholeSeconds rounds down. A number that is too large becomes one that is longer than anything is kept.
func wholeSeconds(number json.Number) int64 {
	seconds, _ := number.Float64()
	return int64(max(min(math.Floor(seconds), math.MaxInt32), -1))
}

// parseStatusTTLs reads members such as "404": 1 and "200-299": 60.
func parseStatusTTLs(given map[string]json.Number) (rules []cache.StatusTTL, _ error) {
	for statuses, seconds := range given {
		from, to, _ := strings.Cut(statuses, "-")
		first, badFirst := strconv.Atoi(strings.TrimSpace(from))
		last, badLast := strconv.Atoi(strings.TrimSpace(cmp.Or(to, from)))
		if badFirst != nil || badLast != nil || first > last || seconds == "" {
			return nil, refusal(fmt.Sprintf(
				`cf.cacheTtlByStatus has the member %.40q. Give seconds for a status or a range, as in "200-299": 60.`, statuses))
		}
		rules = append(rules, cache.StatusTTL{First: first, Last: last, TTL: wholeSeconds(seconds)})
	}
	// Of two ranges that overlap and are equally narrow, the first counts. So that is the shorter lifetime.
	slices.SortFunc(rules, func(a, b cache.StatusTTL) int { return cmp.Compare(a.TTL, b.TTL) })
	return rules, nil
}
