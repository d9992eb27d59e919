// Package stores opens the store that a URL names, of whichever kind.
package stores

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
	"github.com/hearth-workers/hearth/internal/store/longkeys"
	"github.com/hearth-workers/hearth/internal/store/postgres"
	"github.com/hearth-workers/hearth/internal/store/s3"
)

// Store is one that is open.
type Store struct {
	store.Backend
	// Name is its URL, without any password.
	Name string
	// IsRemote is set if it is on a server, and Postgres if that is one of PostgreSQL's.
	IsRemote bool
	Postgres *postgres.Store
}

// Options are what Open needs beside the URL.
type Options struct {
	// Create makes a directory or a table that is missing.
	Create bool
	// Bucket is for the large values of a store on PostgreSQL.
	Bucket string
	// IsDestination is set for a copy or a restore. Those refuse a store that is in use, so that must not get the bucket.
	IsDestination bool
}

// Open opens a store that a cluster runs on. It writes nothing to one of a later release.
func Open(ctx context.Context, url string, options Options) (*Store, error) {
	s, err := connect(ctx, url, options, s3.Server{})
	if err == nil {
		err = s.check(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s as the store: %w", Name(url), err)
	}
	if options.Bucket == "" || options.IsDestination && catalog.CheckStore(ctx, s) == nil {
		return s, nil
	}
	if err := s.Postgres.UseBucket(ctx, options.Bucket); err != nil {
		return nil, fmt.Errorf("--bucket: %w", err)
	}
	return s, nil
}

// OpenPlain opens one that no cluster runs on, and so need not honour conditions.
func OpenPlain(ctx context.Context, url string, create bool, server s3.Server) (store.Backend, error) {
	s, err := connect(ctx, url, Options{Create: create}, server)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", Name(url), err)
	}
	return s.Backend, nil
}

func connect(ctx context.Context, url string, options Options, server s3.Server) (s *Store, err error) {
	a, err := parse(url)
	if err != nil {
		return nil, err
	}
	if options.Bucket != "" && a.kind != inPostgres {
		return nil, errors.New("--bucket goes with a store on PostgreSQL")
	}
	s = &Store{Name: Name(url), IsRemote: a.kind != inDirectory}
	switch a.kind {
	case inPostgres:
		s.Postgres, err = postgres.Open(ctx, "postgres://"+a.rest, options.Create)
		s.Backend = longkeys.New(s.Postgres, postgres.LongestKey)
	case inBucket:
		s.Backend, err = s3.OpenAt(ctx, url, server)
	case inDirectory:
		if _, err = os.Stat(a.rest); err == nil || options.Create {
			s.Backend, err = dir.Open(a.rest)
		}
	}
	return s, err
}

// check refuses a store of a later release, and an S3 server without conditional writes.
func (s *Store) check(ctx context.Context) error {
	err := catalog.CheckFormat(ctx, s)
	bucket, isBucket := s.Backend.(*s3.Store)
	switch {
	case isBucket && errors.Is(err, catalog.ErrUnavailable):
		return fmt.Errorf("%w. Check that the bucket exists, and AWS_ENDPOINT_URL and the credentials", err)
	case isBucket && err == nil:
		s.Backend = longkeys.New(bucket, bucket.LongestKey())
		return bucket.Check(ctx)
	}
	return err
}

type kind uint8

const (
	inDirectory kind = iota
	inBucket
	inPostgres
)

var schemes = map[string]kind{"file": inDirectory, "s3": inBucket, "postgres": inPostgres, "postgresql": inPostgres}

// address is a URL, without its scheme.
type address struct {
	kind kind
	rest string
}

const forms = "give a directory, postgres://user@host/database or s3://bucket/prefix"

func parse(url string) (address, error) {
	scheme, rest, hasScheme := strings.Cut(url, "://")
	k, isKnown := schemes[strings.ToLower(scheme)]
	switch {
	case !hasScheme && mayHavePassword(url):
		return address{}, errors.New("it is no URL, and looks like no directory; " + forms)
	case !hasScheme:
		return address{inDirectory, url}, nil
	case !isKnown:
		return address{}, errors.New("its scheme is not known; " + forms)
	case k == inPostgres && isAmbiguous(rest):
		return address{}, errors.New("it cannot be told where its password ends. Use postgres://user:password@host/database. In a password or an option, write @ as %40, / as %2F, ? as %3F and # as %23")
	}
	return address{k, rest}, nil
}

// mayHavePassword reports whether text that has no scheme is a connection string in libpq's other form, or a URL that is mistyped.
func mayHavePassword(text string) bool {
	_, afterColon, _ := strings.Cut(text, ":")
	isPath := strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".")
	return !isPath && (strings.Contains(text, "password=") || strings.HasPrefix(text, "host=") || strings.Contains(afterColon, "@"))
}

// isAmbiguous reports whether it cannot be told where a URL's password ends.
func isAmbiguous(rest string) bool {
	if user, host, hasUser := strings.Cut(rest, "@"); hasUser {
		if strings.ContainsAny(user, "/?#") || strings.Contains(host, "@") {
			return true
		}
		rest = host
	}
	beforeOptions, _, _ := strings.Cut(rest, "?")
	hosts, _, _ := strings.Cut(beforeOptions, "/")
	return strings.Contains(beforeOptions, "password=") || !hostsAndPorts.MatchString(hosts)
}

var hostsAndPorts = regexp.MustCompile(`^((\[[^\]]*\]|[^:,]*)(:\d+)?(,|$))*$`)

// Name returns a store's URL as it may be shown: without a password, or options that could have one.
func Name(url string) string {
	scheme, rest, hasScheme := strings.Cut(url, "://")
	k, isKnown := schemes[strings.ToLower(scheme)]
	switch {
	case !hasScheme && !mayHavePassword(url), isKnown && k == inDirectory:
		return url
	case !hasScheme, strings.Contains(scheme, "="), isAmbiguous(rest):
		return "the URL"
	}
	if _, host, hasUser := strings.Cut(rest, "@"); hasUser {
		rest = host
	}
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + "://" + rest
}
