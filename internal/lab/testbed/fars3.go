package testbed

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"maps"
	"math/big"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
)

// Trouble is what a FarS3 or a Wire does to requests, beyond delaying them.
type Trouble uint8

const (
	// NoTrouble passes them on.
	NoTrouble Trouble = iota
	// Down closes their connections.
	Down
	// Stall holds them until it is over. They are then carried out, even those whose senders have given up.
	Stall
	// Throttle answers half of them with 503 SlowDown.
	Throttle
	// LoseReplies carries them all out, and for a third closes the connection or answers 500.
	LoseReplies
)

// FarS3 is a way to an S3 server that is like one to a cloud's: over TLS, with 30 to 60 ms added to each request.
type FarS3 struct {
	// Env is what a node needs to take this way.
	Env []string
	// Requests counts those that have come.
	Requests atomic.Int64
	// Commits counts those that write a batch of a Durable Object's log.
	Commits atomic.Int64

	server    string
	transport *http.Transport

	mu      sync.Mutex
	trouble Trouble
	// over is closed when the trouble changes.
	over chan struct{}
	hold func(*http.Request) <-chan struct{}
	// held counts the requests that are held back, or are on their way after that.
	held sync.WaitGroup
}

// Hold makes the server hold a request back if choose returns a channel for it. It is carried out when
// that is closed, even if its sender has given up. AwaitHeld waits for that.
func (f *FarS3) Hold(choose func(*http.Request) <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hold = choose
}

// AwaitHeld holds no further request, and returns once all that were held have been carried out.
func (f *FarS3) AwaitHeld() {
	f.Hold(nil)
	f.held.Wait()
}

// Far opens a way to the server, at an address of this machine's.
func (s *S3) Far(t T, host string) *FarS3 {
	t.Helper()
	dir := t.TempDir()
	pair := selfSigned(t, net.ParseIP(host))
	WriteKeyPair(t, dir, pair)
	listener, err := tls.Listen("tcp", host+":0", &tls.Config{Certificates: []tls.Certificate{*pair}})
	Must(t, err)
	f := &FarS3{
		Env: slices.Concat(s.Env, []string{
			"AWS_ENDPOINT_URL=https://" + listener.Addr().String(), "AWS_CA_BUNDLE=" + filepath.Join(dir, "cert.pem"),
		}),
		server:    s.Endpoint(),
		transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
		over:      make(chan struct{}),
	}
	server := &http.Server{Handler: f, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		f.Set(Down)
		_ = server.Close()
	})
	return f
}

// OnFarS3 makes the cluster use an S3 server of its own, by one far way. Call it before any node starts.
func (c *Cluster) OnFarS3() *FarS3 {
	s := StartS3(c.T)
	far := s.Far(c.T, "127.0.0.1")
	c.Store = s.URL
	c.Env = append(c.Env, far.Env...)
	return far
}

func selfSigned(t T, address net.IP) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		IPAddresses:  []net.IP{address},
		NotBefore:    time.Now().Add(-time.Hour),
		NotAfter:     time.Now().AddDate(0, 1, 0),
	}
	der, err := x509.CreateCertificate(cryptorand.Reader, template, template, key.Public(), key)
	Must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// Set begins a trouble, and ends the one before.
func (f *FarS3) Set(trouble Trouble) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.trouble = trouble
	close(f.over)
	f.over = make(chan struct{})
}

func (f *FarS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.Requests.Add(1)
	_, inObjects, _ := strings.Cut(r.URL.Path, "/objects/")
	if r.Method == http.MethodPut && strings.Contains(inObjects, "/"+layout.Batches) {
		f.Commits.Add(1)
	}
	body, err := io.ReadAll(r.Body)
	f.mu.Lock()
	trouble := f.trouble
	over := f.over
	var released <-chan struct{}
	if f.hold != nil {
		released = f.hold(r)
	}
	if released != nil {
		f.held.Add(1)
		defer f.held.Done()
	}
	f.mu.Unlock()
	if released != nil {
		<-released
	}
	oneWay := 15*time.Millisecond + rand.N(15*time.Millisecond)
	time.Sleep(oneWay)
	switch {
	case err != nil || trouble == Down:
		panic(http.ErrAbortHandler)
	case trouble == Stall:
		<-over
	case trouble == Throttle && rand.IntN(2) == 0:
		refuse(w, http.StatusServiceUnavailable, "SlowDown")
		return
	}

	// The Host stays as it is, since it is signed.
	onward := r.Clone(context.Background())
	onward.URL.Scheme = "http"
	onward.URL.Host = f.server
	onward.RequestURI = ""
	onward.Body = nil
	if len(body) > 0 {
		onward.Body = io.NopCloser(bytes.NewReader(body))
	}
	resp, err := f.transport.RoundTrip(onward)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	time.Sleep(oneWay)
	if trouble == LoseReplies {
		switch rand.IntN(6) {
		case 0:
			panic(http.ErrAbortHandler)
		case 1:
			refuse(w, http.StatusInternalServerError, "InternalError")
			return
		}
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	_, _ = io.Copy(w, resp.Body)
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}
