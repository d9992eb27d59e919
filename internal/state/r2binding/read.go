package r2binding

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"
)

const (
	maxListed = 1000
	// maxListing bounds the JSON of a page's objects and prefixes. workerd takes no answer of over 1 MiB.
	maxListing = 768 << 10
)

func (c *call) head() error {
	record, err := c.objects.Head(c.r.Context(), c.Object)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, describeRecord(c.Object, record, &span{Length: record.Size}), 0)
}

func (c *call) get() error {
	record, err := c.objects.Head(c.r.Context(), c.Object)
	if err != nil {
		return err
	}
	if !c.OnlyIf.condition().Holds(record) {
		// The Worker gets the object without its body.
		SetError(c.w.Header(), values.ErrPrecondition)
		return c.reply(http.StatusPreconditionFailed, describeRecord(c.Object, record, &span{Length: record.Size}), 0)
	}
	from, to, err := c.wanted(record.Size)
	if err == nil {
		err = c.reply(http.StatusOK, describeRecord(c.Object, record, &span{Offset: from, Length: to - from}), to-from)
	}
	if err == nil && c.objects.Send(c.r.Context(), c.w, record, from, to) != nil {
		panic(http.ErrAbortHandler)
	}
	return err
}

// wanted returns the bytes that a get asks for. A Range header that cannot be met asks for all of them.
func (r *request) wanted(size int64) (from, to int64, _ error) {
	if from, to, partial := s3front.ParseRange(r.RangeHeader, size); partial && from < to {
		return from, to, nil
	}
	asked := r.Range
	switch {
	case asked == nil:
		return 0, size, nil
	case asked.Offset.value > size && asked.Offset.given,
		asked.Length.given && asked.Length.value == 0,
		asked.Suffix.given && asked.Suffix.value == 0:
		return 0, 0, values.Refusal(http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The requested range is not satisfiable")
	case asked.Suffix.given:
		return max(size-asked.Suffix.value, 0), size, nil
	}
	to = size
	if asked.Offset.given {
		from = asked.Offset.value
	}
	if asked.Length.given {
		to = min(from+asked.Length.value, size)
	}
	return from, to, nil
}

func (c *call) list() error {
	limit := uint32(maxListed)
	if c.Limit != nil && *c.Limit != math.MaxUint32 {
		limit = *c.Limit
	}
	if limit < 1 || limit > maxListed {
		return values.Refusal(http.StatusBadRequest, "InvalidMaxKeys", "The limit must be from 1 to %d.", maxListed)
	}
	// A cursor is the last key or prefix of the page before.
	after, err := base64.RawURLEncoding.DecodeString(c.Cursor)
	if err != nil {
		return invalid("The cursor is not one that list() gave.")
	}
	page, err := c.objects.List(c.r.Context(), values.Query{
		Prefix:       c.Prefix,
		Delimiter:    c.Delimiter,
		StartAfter:   max(c.StartAfter, string(after)),
		Limit:        int(limit),
		WithMetadata: len(c.Include) > 0,
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, encodePage(page, c.Include), 0)
}

// encodePage takes a page's objects and prefixes in the order of their names, for as long as they fit.
func encodePage(page values.Page, include []int) listing {
	objects := map[string]json.RawMessage{}
	names := slices.Clone(page.Prefixes)
	for _, object := range page.Objects {
		d := describe(object.Key, object.Size, object.ETag, object.LastModified)
		if object.Metadata != nil {
			d.add(*object.Metadata, include...)
		}
		objects[object.Key], _ = json.Marshal(d)
		names = append(names, object.Key)
	}
	slices.Sort(names)

	out := listing{Objects: []json.RawMessage{}, Prefixes: []string{}}
	last := page.Last
	size := 0
	for i, name := range names {
		text, isObject := objects[name]
		if !isObject {
			text, _ = json.Marshal(name)
		}
		size += len(text)
		if size > maxListing && i > 0 {
			last = names[i-1]
			out.Truncated = true
			break
		}
		if isObject {
			out.Objects = append(out.Objects, text)
		} else {
			out.Prefixes = append(out.Prefixes, name)
		}
	}
	out.Truncated = out.Truncated || page.Token != ""
	out.Cursor = base64.RawURLEncoding.EncodeToString([]byte(last))
	return out
}
