package main

// Hearth has its own code in two places where a library would do. Each must stay at least a tenth
// faster than that library, or give way to it.

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/s3"
)

// httpServers runs the same handlers under h1 and under net/http.
func httpServers(r *run) {
	socket := filepath.Join(r.TempDir(), "workerd")
	plainWorkerd(r, plainConfig(r, hono(r), "", "", ""), "unix", socket)
	worker := &relay.Client{IdleFor: 2 * time.Second, Dial: func(context.Context) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}
	body := make([]byte, 1000)
	jobs := []struct {
		name    string
		handler http.HandlerFunc
	}{
		{"answers 1 kB from memory", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body)
		}},
		{"relays to the Hono example", func(w http.ResponseWriter, req *http.Request) {
			resp, err := worker.Do(req.Context(), relay.From(req))
			if err != nil || resp.Send(w) != nil {
				panic(http.ErrAbortHandler)
			}
		}},
	}

	heading("requests/s of a handler that", "`net/http`", "`h1`", "against `net/http`")
	for _, job := range jobs {
		standard := &http.Server{Handler: job.handler, IdleTimeout: time.Minute}
		own := &h1.Server{
			Handler:    job.handler,
			Log:        slog.Default(),
			MaxHead:    1 << 16,
			IdleFor:    time.Minute,
			StallLimit: time.Minute,
		}
		rates := race(r,
			serveTarget(r, "net/http", func(l net.Listener) { _ = standard.Serve(l) }),
			serveTarget(r, "h1", own.Serve))
		row(job.name, int(rates[0]), int(rates[1]), ratio(rates[1], rates[0]))
	}
}

func serveTarget(r *run, label string, serve func(net.Listener)) target {
	listener, err := h1.Listen(r.Context(), "127.0.0.1:0")
	testbed.Must(r, err)
	r.Cleanup(func() { _ = listener.Close() })
	go serve(listener)
	return target{label, "http://" + listener.Addr().String(), "hono.localhost"}
}

// s3Clients writes and reads small values, as Durable Objects do, with the store's direct client and with the SDK.
func s3Clients(r *run) {
	server := testbed.StartS3(r)
	testbed.UseEnv(r, server.Env)
	ctx := r.Context()
	direct, err := s3.Open(ctx, server.URL)
	testbed.Must(r, err)
	sdk := newSDKClient(r)
	value := make([]byte, 4<<10)
	clients := [2]func(key string){
		func(key string) {
			object := awss3.PutObjectInput{Bucket: new("hearth"), Key: new("cluster/" + key), Body: bytes.NewReader(value)}
			_, err := sdk.PutObject(ctx, &object)
			testbed.Must(r, err)
			got, err := sdk.GetObject(ctx, &awss3.GetObjectInput{Bucket: object.Bucket, Key: object.Key})
			testbed.Must(r, err)
			defer got.Body.Close()
			_, err = io.ReadAll(got.Body)
			testbed.Must(r, err)
		},
		func(key string) {
			testbed.Must(r, store.Put(ctx, direct, key, value))
			_, _, err := direct.Get(ctx, key)
			testbed.Must(r, err)
		},
	}

	heading("a write and a read of 4 kB", "the SDK", "direct", "against the SDK")
	for _, concurrency := range []int{1, 16} {
		var rates [2][]float64
		var cpu [2][]time.Duration
		for round := range pick(r, 42, 2) {
			side := (round + round/2) % 2
			rate, cost := measureClient(clients[side], concurrency)
			rates[side] = append(rates[side], rate)
			cpu[side] = append(cpu[side], cost)
		}
		row(fmt.Sprint(concurrency, " at once: pairs a second"), int(median(rates[0])), int(median(rates[1])),
			ratio(median(rates[1]), median(rates[0])))
		row(fmt.Sprint(concurrency, " at once: the client's CPU for a pair"), median(cpu[0]), median(cpu[1]),
			ratio(median(cpu[1]), median(cpu[0])))
	}
}

// newSDKClient has the settings that package s3 gives its own.
func newSDKClient(r *run) *awss3.Client {
	transport := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns = 256
		t.MaxIdleConnsPerHost = 256
	})
	settings, err := config.LoadDefaultConfig(r.Context(),
		config.WithDefaultRegion("us-east-1"), config.WithHTTPClient(transport))
	testbed.Must(r, err)
	return awss3.NewFromConfig(settings, func(o *awss3.Options) {
		o.UsePathStyle = true
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
}

// measureClient returns how many operations a second were done, and this process's CPU time for one.
func measureClient(operation func(key string), concurrency int) (rate float64, cpu time.Duration) {
	const operations = 320
	cpuBefore := processCPU()
	began := time.Now()
	var running sync.WaitGroup
	for i := range concurrency {
		running.Go(func() {
			for range operations / concurrency {
				operation(fmt.Sprint("bench/", i))
			}
		})
	}
	running.Wait()
	return operations / time.Since(began).Seconds(), (processCPU() - cpuBefore) / operations
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
