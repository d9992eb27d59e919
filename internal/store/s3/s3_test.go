package s3

import (
	"cmp"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hearth-workers/hearth/internal/store"
)

// server is a small S3 in memory, which can be made to misbehave. The contract's test has a real one.
type server struct {
	// bareTags makes it take If-Match only without quotes, and otherwise it takes it only with them.
	bareTags bool
	// mischief, if it is set, gets each request in turn, and carry to have it carried out.
	mischief func(try int, r *http.Request, carry func() *http.Response) (*http.Response, error)

	mu      sync.Mutex
	objects map[string]object
	tries   []time.Time
}

type object struct{ value, writeID string }

func (o object) tag() string { return fmt.Sprintf(`"%x"`, md5.Sum([]byte(o.value))) }

func failure(status int, code string) *http.Response {
	w := httptest.NewRecorder()
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	return w.Result()
}

func (s *server) Do(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.tries = append(s.tries, time.Now())
	try := len(s.tries)
	s.mu.Unlock()
	if s.mischief != nil {
		return s.mischief(try, r, func() *http.Response { return s.carry(r) })
	}
	return s.carry(r), nil
}

func (s *server) carry(r *http.Request) *http.Response {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := httptest.NewRecorder()
	old, exists := s.objects[r.URL.Path]
	current := old.tag()
	if s.bareTags {
		current = strings.Trim(current, `"`)
	}
	match := r.Header.Get("If-Match")
	switch {
	case r.URL.Query().Has("list-type"):
		fmt.Fprint(w, "<ListBucketResult><Contents><Key>listed</Key></Contents></ListBucketResult>")
	case r.Method == http.MethodDelete:
		delete(s.objects, r.URL.Path)
	case !exists && (r.Method == http.MethodGet || match != ""):
		return failure(http.StatusNotFound, "NoSuchKey")
	case r.Method == http.MethodGet:
		w.Header().Set("ETag", old.tag())
		w.Header().Set(writeIDHeader, old.writeID)
		fmt.Fprint(w, old.value)
	case exists && r.Header.Get("If-None-Match") == "*", match != "" && match != current:
		return failure(http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		value, _ := io.ReadAll(cmp.Or(r.Body, io.ReadCloser(http.NoBody)))
		s.objects[r.URL.Path] = object{string(value), r.Header.Get(writeIDHeader)}
		w.Header().Set("ETag", s.objects[r.URL.Path].tag())
	}
	return w.Result()
}

func withServer(t *testing.T, test func(*testing.T, *server, *Store)) {
	synctest.Test(t, func(t *testing.T) {
		behind := &server{objects: map[string]object{}}
		c, err := newClient(t.Context(), awss3.New(awss3.Options{
			Region:       "auto",
			BaseEndpoint: aws.String("http://s3.invalid"),
			UsePathStyle: true,
			HTTPClient:   behind,
			Credentials:  credentials.NewStaticCredentialsProvider("id", "secret", ""),
		}).Options(), "bucket")
		if err != nil {
			t.Fatal(err)
		}
		s := &Store{client: c}
		test(t, behind, s)
	})
}

var errReset = errors.New("connection reset")

func TestAWriteWhoseReplyIsLostIsReadBack(t *testing.T) {
	for name, reply := range map[string]func() (*http.Response, error){
		"none":  func() (*http.Response, error) { return nil, errReset },
		"a 500": func() (*http.Response, error) { return failure(http.StatusInternalServerError, "InternalError"), nil },
	} {
		for _, landed := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", landed ", landed), func(t *testing.T) {
				withServer(t, func(t *testing.T, behind *server, s *Store) {
					behind.mischief = func(try int, _ *http.Request, carry func() *http.Response) (*http.Response, error) {
						if try > 1 {
							return carry(), nil
						}
						if landed {
							_ = carry().Body.Close()
						} else {
							// Another writer gets in, with the same bytes.
							behind.objects["/bucket/key"] = object{"value", "another's"}
						}
						return reply()
					}
					tag, err := s.Write(t.Context(), "key", []byte("value"), store.Nothing)
					if landed && (err != nil || tag != behind.objects["/bucket/key"].tag()) || !landed && !errors.Is(err, store.ErrMaybeWritten) {
						t.Errorf("got %q (%v)", tag, err)
					}
				})
			})
		}
	}
}

func TestAStalledRequestIsSentAgainWithinSeconds(t *testing.T) {
	for name, call := range map[string]func(*testing.T, *Store) error{
		"a write": func(t *testing.T, s *Store) error { return store.Create(t.Context(), s, "key", []byte("value")) },
		"a read": func(t *testing.T, s *Store) error {
			_, _, err := s.Get(t.Context(), "there")
			return err
		},
		"a listing": func(t *testing.T, s *Store) error {
			_, err := s.Scan(t.Context(), "", "", 1)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, behind *server, s *Store) {
				behind.objects["/bucket/there"] = object{}
				behind.mischief = func(try int, r *http.Request, carry func() *http.Response) (*http.Response, error) {
					if try == 1 {
						<-r.Context().Done()
						return nil, r.Context().Err()
					}
					return carry(), nil
				}
				began := time.Now()
				if err := call(t, s); err != nil || time.Since(began) > 5*time.Second {
					t.Errorf("after %v: %v", time.Since(began), err)
				}
			})
		})
	}
}

func TestAServerThatTurnsWritesAwayIsGivenTime(t *testing.T) {
	for code, status := range map[string]int{
		"ConditionalRequestConflict": http.StatusConflict,
		"SlowDown":                   http.StatusServiceUnavailable,
		"TooManyRequests":            http.StatusTooManyRequests,
	} {
		t.Run(code, func(t *testing.T) {
			withServer(t, func(t *testing.T, behind *server, s *Store) {
				behind.objects["/bucket/key"] = object{}
				began := time.Now()
				behind.mischief = func(_ int, _ *http.Request, carry func() *http.Response) (*http.Response, error) {
					if time.Since(began) < time.Second {
						return failure(status, code), nil
					}
					return carry(), nil
				}
				// None of its tries can have landed, so the conflict is a plain one.
				err := store.Create(t.Context(), s, "key", []byte("value"))
				if !errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrMaybeWritten) || len(behind.tries) > 7 {
					t.Errorf("after %d tries: %v", len(behind.tries), err)
				}
			})
		})
	}
}

func TestEachServerGetsIfMatchAsItWantsIt(t *testing.T) {
	for _, bare := range []bool{false, true} {
		withServer(t, func(t *testing.T, behind *server, s *Store) {
			behind.bareTags = bare
			checkErr := s.Check(t.Context())
			tag, firstErr := s.Write(t.Context(), "key", []byte("one"), store.Nothing)
			_, secondErr := s.Write(t.Context(), "key", []byte("two"), store.Condition(tag))
			_, staleErr := s.Write(t.Context(), "key", []byte("three"), store.Condition(tag))
			if err := errors.Join(checkErr, firstErr, secondErr); err != nil || !errors.Is(staleErr, store.ErrConflict) {
				t.Errorf("with bare tags %t: %v, and for a stale one %v", bare, err, staleErr)
			}
		})
	}
}

func TestTheURLChoosesWhereTheBucketIsNamed(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL", "https://s3.invalid")
	for address, want := range map[string]string{
		"s3://bucket/prefix":               "https://s3.invalid/bucket",
		"s3://bucket/prefix?style=path":    "https://s3.invalid/bucket",
		"s3://bucket/prefix?style=virtual": "https://bucket.s3.invalid",
	} {
		s, err := Open(t.Context(), address)
		if err != nil || s.client.bucket.String() != want || s.prefix != "prefix/" {
			t.Errorf("%s: got %+v (%v)", address, s, err)
		}
	}
	if _, err := Open(t.Context(), "s3://bucket?style=host"); err == nil || !strings.Contains(err.Error(), "style=virtual") {
		t.Errorf("got %v", err)
	}
}

func TestAClockThatIsOffIsCorrectedByTheServers(t *testing.T) {
	withServer(t, func(t *testing.T, behind *server, s *Store) {
		behind.mischief = func(_ int, r *http.Request, carry func() *http.Response) (*http.Response, error) {
			now := time.Now().Add(time.Hour)
			if signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")); now.Sub(signed).Abs() < time.Minute {
				return carry(), nil
			}
			refusal := failure(http.StatusForbidden, skewed)
			refusal.Header.Set("Date", now.UTC().Format(http.TimeFormat))
			return refusal, nil
		}
		err := errors.Join(store.Create(t.Context(), s, "a", nil), store.Create(t.Context(), s, "b", []byte("value")))
		if err != nil || len(behind.tries) != 3 {
			t.Errorf("after %d tries: %v", len(behind.tries), err)
		}
	})
}

func TestARefusalIsNotSentAgain(t *testing.T) {
	withServer(t, func(t *testing.T, behind *server, s *Store) {
		behind.mischief = func(int, *http.Request, func() *http.Response) (*http.Response, error) {
			return failure(http.StatusForbidden, "AccessDenied"), nil
		}
		if _, err := s.Scan(t.Context(), "", "", 1); err == nil || !strings.Contains(err.Error(), "AccessDenied") || len(behind.tries) != 1 {
			t.Errorf("after %d tries: %v", len(behind.tries), err)
		}
	})
}
