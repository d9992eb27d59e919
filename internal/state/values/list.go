package values

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// MaxListed is the most keys and prefixes in a page.
const MaxListed = 1000

// Area maps the keys that a user sees to those of the store.
type Area struct {
	// Folder is in the store. The user sees Shown in its place.
	Folder, Shown string
	// IsFiles is set where keys are users' own text, which the store has encoded. Hidden then comes before each.
	IsFiles bool
	Hidden  string
}

// Prefix is the store's prefix for one of the user's.
func (a Area) Prefix(prefix string) string {
	rest := prefix[len(a.Shown):]
	if a.IsFiles {
		rest = layout.EncodeName(a.Hidden + rest)
	}
	return a.Folder + rest
}

// Key is the store's key for one of the user's.
func (a Area) Key(key string) string {
	if a.IsFiles {
		return a.Prefix(key) + layout.NameEnd
	}
	return a.Prefix(key)
}

// Name undoes Key. It reports false for a file that is not in the area.
func (a Area) Name(stored string) (key string, ok bool) {
	rest := stored[len(a.Folder):]
	if a.IsFiles {
		rest = layout.DecodeName(rest)
	}
	rest, ok = strings.CutPrefix(rest, a.Hidden)
	return a.Shown + rest, ok
}

// Query asks for a page of a listing. A Token is the store's key to go on after, below the area's folder.
type Query struct {
	Prefix, Delimiter, StartAfter, Token string
	Limit                                int
	// WithMetadata asks package r2 for each object's, which costs a read of each.
	WithMetadata bool
}

// Filter narrows a listing. After and Last are keys of the store. Any of it may be left out.
type Filter struct {
	After, Last string
	Hides       func(key string) bool
}

// Page is a part of a listing. Unless it is the last, it has a Token, and the Last key or prefix, to go on from.
type Page struct {
	Objects     []Listed
	Prefixes    []string
	Token, Last string
}

// Listed is a key in a listing. List gives it the size and the time of the Stored entry, which may be a record's.
type Listed struct {
	Key, ETag    string
	Size         int64
	LastModified time.Time
	Metadata     *layout.Metadata
	Stored       store.Entry
}

// StartOf returns the store's key that a query's page begins after.
func (a Area) StartOf(q Query) (string, error) {
	token, err := hex.DecodeString(q.Token)
	rest, hasPrefix := strings.CutPrefix(q.StartAfter, q.Prefix)
	switch at := strings.Index(rest, q.Delimiter); {
	case err != nil:
		return "", Refusal(http.StatusBadRequest, "InvalidArgument", "The token is not one that a listing gave.")
	case len(token) > 0:
		return a.Folder + string(token), nil
	case q.StartAfter == "" || !strings.HasPrefix(q.StartAfter, a.Shown):
		return "", nil
	case hasPrefix && q.Delimiter != "" && at >= 0 && rest[at:] == q.Delimiter:
		// After a common prefix is after all that it stands for.
		return a.Prefix(q.StartAfter) + layout.PastAll, nil
	}
	return a.Key(q.StartAfter), nil
}

// List returns a page. The query's prefix must be in the area.
func (v *View) List(ctx context.Context, a Area, q Query, filter Filter) (page Page, _ error) {
	after, err := a.StartOf(q)
	if err != nil {
		return page, err
	}
	after = max(after, filter.After)
	limit := min(q.Limit, MaxListed)
	scanned := limit + 1
	last := ""
	skimBy := ""
	if a.IsFiles && filter.Hides == nil {
		skimBy = layout.EncodeDelimiter(q.Delimiter)
	}
	for more := limit > 0; more; {
		entries, err := store.Skim(ctx, v.store, a.Prefix(q.Prefix), after, skimBy, scanned)
		if errors.Is(err, errors.ErrUnsupported) && skimBy != "" {
			skimBy = ""
			continue
		}
		if err != nil {
			return page, err
		}
		if filter.Last != "" {
			entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return e.Key > filter.Last })
		}
		more = len(entries) == scanned
		for _, entry := range entries {
			name, _ := a.Name(entry.Key)
			isTombstone := a.IsFiles && entry.Size == layout.TombstoneSize
			at := strings.Index(name[len(q.Prefix):], q.Delimiter)
			// A skim may have left out the rest of the common prefix, which counts if any of that does.
			if isTombstone && skimBy != "" && at >= 0 && entry.Key > after {
				common := a.Prefix(name[:len(q.Prefix)+at+len(q.Delimiter)])
				if isTombstone, err = v.hasOnlyTombstones(ctx, common, entry.Key); err != nil {
					return page, err
				}
				if isTombstone {
					after = common + layout.PastAll
				}
			} else if isTombstone {
				scanned = max(scanned, MaxListed) // There may be many more.
			}
			switch {
			case entry.Key <= after || isTombstone || filter.Hides != nil && filter.Hides(name):
				after = max(after, entry.Key)
			case len(page.Objects)+len(page.Prefixes) == limit:
				page.Token = hex.EncodeToString([]byte(after[len(a.Folder):]))
				page.Last = last
				return page, nil
			case q.Delimiter != "" && at >= 0:
				last = name[:len(q.Prefix)+at+len(q.Delimiter)]
				page.Prefixes = append(page.Prefixes, last)
				after = a.Prefix(last) + layout.PastAll
			default:
				last = name
				page.Objects = append(page.Objects, Listed{Key: name, ETag: `""`, Size: entry.Size, LastModified: entry.Modified.UTC(), Stored: entry})
				after = entry.Key
			}
		}
	}
	return page, nil
}

// hasOnlyTombstones looks at the store's keys that have a prefix, and sort after one.
func (v *View) hasOnlyTombstones(ctx context.Context, prefix, after string) (bool, error) {
	for limit := 32; ; limit = MaxListed {
		entries, err := v.store.Scan(ctx, prefix, after, limit)
		if err != nil || slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Size != layout.TombstoneSize }) {
			return false, err
		}
		if len(entries) < limit {
			return true, nil
		}
		after = entries[limit-1].Key
	}
}
