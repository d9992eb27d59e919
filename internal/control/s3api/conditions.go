package s3api

import (
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
)

// The prefixes of the headers with a copy's conditions.
const (
	sourcePrefix      = copySourceHeader + "-"
	destinationPrefix = "Cf-Copy-Destination-"
)

// conditionFrom reads the four conditional headers whose names begin with a prefix. By RFC 9110 a
// date that cannot be read is no condition. A write must not go ahead on that, so it is an error.
func conditionFrom(header http.Header, prefix string) (only layout.Condition, err error) {
	// A date has whole seconds, and covers all of its second.
	endOf := func(name string) time.Time {
		text := header.Get(prefix + name)
		date, malformed := http.ParseTime(text)
		if malformed == nil {
			return date.UTC().Add(time.Second)
		}
		if text != "" {
			err = refuse(http.StatusBadRequest, "InvalidArgument", "%s must be a date, as in %s.", prefix+name, http.TimeFormat)
		}
		return time.Time{}
	}
	only.Match = etagsIn(header[prefix+"If-Match"])
	only.NoneMatch = etagsIn(header[prefix+"If-None-Match"])
	only.Before = endOf("If-Unmodified-Since")
	only.From = endOf("If-Modified-Since")
	return only, err
}

// etagsIn takes ETags with or without quotes, and weak ones too: a proxy that compresses an object weakens its ETag.
func etagsIn(lines []string) (etags []string) {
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

// condition is what the object must be for a write to happen. S3 and R2 name a copy's headers differently.
func (c *call) condition() (layout.Condition, error) {
	only, err := conditionFrom(c.Header, "")
	if err != nil {
		return only, err
	}
	r2s, err := conditionFrom(c.Header, destinationPrefix)
	switch {
	case err != nil || r2s.IsZero():
		return only, err
	case !only.IsZero():
		return only, refuse(http.StatusBadRequest, "InvalidArgument", "Give either If-… headers or cf-copy-destination-if-… headers.")
	}
	return r2s, nil
}
