package s3front

import (
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/state/values"

	"github.com/hearth-workers/hearth/internal/layout"
)

// Condition reads the four conditional headers whose names begin with a prefix. By RFC 9110 a
// date that cannot be read is no condition. A write must not go ahead on that, so it is an error.
func Condition(header http.Header, prefix string) (only layout.Condition, err error) {
	// A date has whole seconds, and covers all of its second.
	endOf := func(name string) time.Time {
		text := header.Get(prefix + name)
		date, malformed := http.ParseTime(text)
		if malformed == nil {
			return date.UTC().Add(time.Second)
		}
		if text != "" {
			err = values.Refusal(http.StatusBadRequest, "InvalidArgument", "%s must be a date, as in %s.", prefix+name, http.TimeFormat)
		}
		return time.Time{}
	}
	only.Match = ETags(header[prefix+"If-Match"])
	only.NoneMatch = ETags(header[prefix+"If-None-Match"])
	only.Before = endOf("If-Unmodified-Since")
	only.From = endOf("If-Modified-Since")
	return only, err
}

// ETags takes ETags with or without quotes, and weak ones too: a proxy that compresses an object weakens its ETag.
func ETags(lines []string) (etags []string) {
	for etag := range strings.SplitSeq(strings.Join(lines, ","), ",") {
		etag = strings.TrimPrefix(strings.TrimSpace(etag), "W/")
		switch etag {
		case "":
		case layout.AnyETag:
			etags = append(etags, etag)
		default:
			etags = append(etags, `"`+strings.Trim(etag, `"`)+`"`)
		}
	}
	return etags
}
