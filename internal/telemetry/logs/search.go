package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// A search lists files back from its cursor, in windows that double from this.
	firstWindow = 10 * time.Minute
	listPage    = 1000
	readsAtOnce = 16
	// A page ends after searchTime, or when its records take pageSize, however few they are.
	searchTime = 10 * time.Second
	pageSize   = 8 << 20
	// clockSlack allows for nodes whose clocks are ahead.
	clockSlack = time.Minute
)

// Query asks for a Worker's records.
type Query struct {
	Worker catalog.WorkerKey
	Since  time.Time
	// Tag is the Worker's.
	Tag string
	// ByFile makes Since the time at which a file was made. It is for following, as an invocation may have begun long before.
	ByFile bool
	Errors bool
	// Text may be anywhere in a record's texts, in either case.
	Text, Ray string
	Limit     int
	// Cursor is that of the page before, or empty.
	Cursor string
}

// Found is a record in a search.
type Found struct {
	Record
	// Place is where it is kept, and so tells it from all others.
	Place string `json:"place"`
}

// Page has records, newest first. If it has a Cursor there may be more, even if it has no records.
type Page struct {
	Records []Found `json:"records"`
	Cursor  string  `json:"cursor,omitempty"`
}

// place is a line of a file. A search goes on from the line before.
type place struct {
	name string
	line int
}

func (p place) String() string { return fmt.Sprint(p.name, ":", p.line) }

// ErrCursor means that a query's is not one from a search.
var ErrCursor = errors.New("the cursor is not one that a search gave")

func parseCursor(cursor string, now time.Time) (place, error) {
	if cursor == "" {
		return place{name: stamp(now.Add(clockSlack))}, nil
	}
	name, digits, _ := strings.Cut(cursor, ":")
	line, err := strconv.Atoi(digits)
	if made := (file{name: name}).made(); err != nil || made.IsZero() || made.After(now.Add(time.Hour)) {
		return place{}, ErrCursor
	}
	return place{name, line}, nil
}

// Search returns a page. Its work grows with the files that were made since q.Since, and not with earlier ones.
func Search(ctx context.Context, s store.Store, q Query, now time.Time) (page Page, _ error) {
	from, err := parseCursor(q.Cursor, now)
	if err != nil {
		return page, err
	}
	began := time.Now()
	page.Records = []Found{}
	defer func() { slices.SortStableFunc(page.Records, func(a, b Found) int { return b.Time.Compare(a.Time) }) }()
	size := 0
	for window := firstWindow; from.name > stamp(q.Since); window *= 2 {
		earliest := max(stamp(file{name: from.name}.made().Add(-window)), stamp(q.Since))
		files, err := q.list(ctx, s, earliest, from.name)
		if err != nil {
			return page, err
		}
		for some := range slices.Chunk(files, readsAtOnce) {
			matches, err := q.read(ctx, s, some, from)
			if err != nil {
				return page, err
			}
			for _, m := range matches {
				page.Records = append(page.Records, m.Found)
				size += m.size
				if len(page.Records) == q.Limit || size > pageSize {
					page.Cursor = m.Place
					return page, nil
				}
			}
			if time.Since(began) > searchTime {
				page.Cursor = place{name: some[len(some)-1].name}.String()
				return page, nil
			}
		}
		from = place{name: earliest}
	}
	return page, nil
}

// list returns, newest first, the files that may have the Worker, with names after one and up to another.
func (q Query) list(ctx context.Context, s store.Store, after, last string) (files []file, _ error) {
	streams := []stream{errorStream, otherStream}
	if q.Errors {
		streams = streams[:1]
	}
	for _, stream := range streams {
		folder := stream.folder(q.Worker.Account())
		for from := folder + after; from <= folder+last; {
			entries, err := s.Scan(ctx, folder, from, listPage)
			if err != nil {
				return nil, err
			}
			for _, e := range entries {
				if f := (file{key: e.Key, name: e.Key[len(folder):]}); f.name <= last && f.mayHave(q.Worker) {
					files = append(files, f)
				}
				from = e.Key
			}
			if len(entries) < listPage {
				break
			}
		}
	}
	slices.SortFunc(files, func(a, b file) int { return strings.Compare(b.name, a.name) })
	return files, nil
}

type match struct {
	Found
	size int
}

// read returns the files' records that match and come before a place, last first.
func (q Query) read(ctx context.Context, s store.Store, files []file, before place) ([]match, error) {
	matches := make([][]match, len(files))
	reads, ctx := errgroup.WithContext(ctx)
	for i, f := range files {
		reads.Go(func() error {
			lines, err := readLines(ctx, s, f.key)
			if f.name == before.name {
				lines = lines[:max(min(len(lines), before.line), 0)]
			}
			matches[i] = q.matchesIn(f, lines)
			return err
		})
	}
	err := reads.Wait()
	return slices.Concat(matches...), err
}

func readLines(ctx context.Context, s store.Store, key string) ([][]byte, error) {
	packed, _, err := s.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil // It has just been trimmed.
	}
	if err != nil {
		return nil, err
	}
	var text []byte
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		text, err = io.ReadAll(zip)
	}
	if err != nil {
		return nil, fmt.Errorf("the store's %s is damaged, and can be deleted: %w", key, err)
	}
	return slices.Collect(bytes.Lines(text)), nil
}

// inJSON is how a text is written in a file, without its quotes.
func inJSON(text string) []byte {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)
	return quoted.Bytes()[1 : quoted.Len()-len("\"\n")]
}

func (q Query) matchesIn(f file, lines [][]byte) (matches []match) {
	text := strings.ToLower(q.Text)
	// Decoding is the dear part, so most lines are turned down before it.
	rawWorker := fmt.Appendf(nil, `"worker":"%s"`, inJSON(string(q.Worker)))
	rawRay := fmt.Appendf(nil, `"id":"%s`, inJSON(q.Ray))
	rawText := inJSON(text)
	for i, line := range slices.Backward(lines) {
		mayMatch := bytes.Contains(line, rawWorker) &&
			(q.Ray == "" || bytes.Contains(line, rawRay)) &&
			(text == "" || bytes.Contains(bytes.ToLower(line), rawText))
		var r Record
		if !mayMatch || json.Unmarshal(line, &r) != nil || r.Worker != q.Worker || r.Tag != q.Tag {
			continue
		}
		if (q.ByFile || !r.Time.Before(q.Since)) && r.has(text) {
			matches = append(matches, match{Found{r, place{f.name, i}.String()}, len(line)})
		}
		if len(matches) == q.Limit {
			break
		}
	}
	return matches
}

// has takes a text in lower case.
func (r *Record) has(text string) bool {
	texts := []string{r.ID, r.Event, r.Entrypoint, r.Object, r.Detail, r.Method, r.URL, r.Outcome}
	for _, line := range r.Lines {
		texts = append(texts, line.Text)
	}
	for _, e := range r.Exceptions {
		texts = append(texts, e.Name, e.Message, e.Stack)
	}
	return slices.ContainsFunc(texts, func(one string) bool { return strings.Contains(strings.ToLower(one), text) })
}
