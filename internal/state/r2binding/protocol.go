package r2binding

import (
	"crypto/md5"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
)

// These are the messages of workerd's r2-api.capnp, in the JSON that Cap'n Proto makes of them.

// request has the members of all methods.
type request struct {
	Operation string `json:"method"`
	Object    string
	Objects   []string

	OnlyIf      *conditional
	Range       *struct{ Offset, Length, Suffix number }
	RangeHeader string

	HTTPFields struct {
		layout.HTTPFields
		CacheExpiry number `json:"cacheExpiry"`
	}
	CustomFields                 []field
	StorageClass                 string
	MD5                          []byte
	SHA1, SHA256, SHA384, SHA512 string
	SSEC                         *struct{}

	UploadID   string
	PartNumber int
	Parts      []struct {
		Part int
		ETag string
	}

	Limit                                 *uint32
	Prefix, Delimiter, StartAfter, Cursor string
	Include                               []int
}

// The members of request.Include.
const (
	includeHTTP   = 0
	includeCustom = 1
)

type field struct {
	Name  string `json:"k"`
	Value string `json:"v"`
}

// number is a UInt64 that may be left out. It comes as a string, and its highest value means "not given" too.
type number struct {
	value int64
	given bool
}

func (n *number) UnmarshalJSON(text []byte) error {
	value, err := strconv.ParseUint(strings.Trim(string(text), `"`), 10, 64)
	// The bound leaves room to add two of them.
	*n = number{value: int64(min(value, math.MaxInt64/2)), given: value != math.MaxUint64}
	return err
}

func (r *request) metadata() layout.Metadata {
	m := layout.Metadata{HTTP: r.HTTPFields.HTTPFields, StorageClass: r.StorageClass, Custom: map[string]string{}}
	if expiry := r.HTTPFields.CacheExpiry; expiry.given {
		m.HTTP.CacheExpiry = &expiry.value
	}
	for _, f := range r.CustomFields {
		m.Custom[f.Name] = f.Value
	}
	return m
}

type etag struct{ Value, Type string }

// conditional is the option onlyIf. Its times are in Unix milliseconds.
type conditional struct {
	ETagMatches, ETagDoesNotMatch []etag
	UploadedBefore, UploadedAfter number
	SecondsGranularity            bool
}

// condition takes a nil conditional for one that always holds.
func (c *conditional) condition() (only layout.Condition) {
	if c == nil {
		return only
	}
	for _, e := range c.ETagMatches {
		// A weak ETag is never equal to an object's, and stays in the list so that the list is not empty.
		if e.Type == "weak" {
			e.Value = "W/" + e.Value
		}
		only.Match = append(only.Match, e.quoted())
	}
	for _, e := range c.ETagDoesNotMatch {
		only.NoneMatch = append(only.NoneMatch, e.quoted())
	}
	unit := time.Millisecond
	if c.SecondsGranularity {
		unit = time.Second
	}
	if c.UploadedBefore.given {
		only.Before = time.UnixMilli(c.UploadedBefore.value).Truncate(unit)
	}
	if c.UploadedAfter.given {
		only.From = time.UnixMilli(c.UploadedAfter.value).Truncate(unit).Add(unit)
	}
	return only
}

func (e etag) quoted() string {
	if e.Type == "wildcard" {
		return layout.AnyETag
	}
	return `"` + e.Value + `"`
}

// span is the bytes of an object that follow its description.
type span struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// description becomes an R2Object.
type description struct {
	Name         string            `json:"name"`
	Version      string            `json:"version"`
	Size         int64             `json:"size"`
	ETag         string            `json:"etag"`
	Uploaded     int64             `json:"uploaded"`
	HTTPFields   layout.HTTPFields `json:"httpFields"`
	CustomFields []field           `json:"customFields"`
	Range        *span             `json:"range,omitempty"`
	// Checksums are in hex, under their places in checksumNames.
	Checksums    map[int]string `json:"checksums"`
	StorageClass string         `json:"storageClass"`
}

var checksumNames = []string{"md5", "sha1", "sha256", "sha384", "sha512"}

// describe makes a description of what a listing knows without the object's metadata.
func describe(key string, size int64, quotedETag string, modified time.Time) description {
	d := description{
		Name:         key,
		Size:         size,
		ETag:         strings.Trim(quotedETag, `"`),
		Uploaded:     modified.UnixMilli(),
		CustomFields: []field{},
		Checksums:    map[int]string{},
		StorageClass: layout.StandardClass,
	}
	version := md5.Sum(fmt.Append(nil, d.ETag, " ", d.Uploaded))
	d.Version = hex.EncodeToString(version[:])
	// The ETag of a multipart upload ends in the number of its parts, and is no checksum.
	if len(d.ETag) == 2*md5.Size {
		d.Checksums[0] = d.ETag
	}
	return d
}

func (d *description) add(m layout.Metadata, include ...int) {
	d.StorageClass = m.StorageClass
	for place, name := range checksumNames {
		if sum := m.Checksums[name]; sum != "" {
			d.Checksums[place] = sum
		}
	}
	if slices.Contains(include, includeHTTP) {
		d.HTTPFields = m.HTTP
	}
	if slices.Contains(include, includeCustom) {
		for _, name := range slices.Sorted(maps.Keys(m.Custom)) {
			d.CustomFields = append(d.CustomFields, field{name, m.Custom[name]})
		}
	}
}

func describeRecord(key string, r *layout.Record, sent *span) description {
	d := describe(key, r.Size, r.ETag, r.Modified)
	d.add(r.Metadata(), includeHTTP, includeCustom)
	d.Range = sent
	return d
}

// listing is the answer to list(). Its objects are descriptions.
type listing struct {
	Objects   []json.RawMessage `json:"objects"`
	Prefixes  []string          `json:"delimitedPrefixes"`
	Truncated bool              `json:"truncated"`
	Cursor    string            `json:"cursor,omitempty"`
}
