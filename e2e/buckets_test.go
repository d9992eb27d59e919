package e2e

import (
	"crypto/md5"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/buckets.js
var bucketsWorker string

// deployBuckets starts two nodes that each run the Worker "files", and have the S3 API at their addresses.
func deployBuckets(c *testbed.Cluster) {
	c.Grow(2, "--r2-host", "127.0.0.1", "--policy", "local")
	create(c, "r2/buckets", object{"name": "bucket"})
	c.Deploy("files", bucketsWorker, "bindings", bindings(object{"type": "r2_bucket", "name": "BUCKET", "bucket_name": "bucket"}))
}

// s3Code is S3's name for an error, or "" if there was none.
func s3Code(err error) string {
	if api, answered := errors.AsType[smithy.APIError](err); answered {
		return api.ErrorCode()
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func changesAFile(r *http.Request) bool {
	return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/files/")
}

func TestALateRequestToTheStoreUndoesNoChange(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	far := c.OnFarS3()
	deployBuckets(c)
	// late runs two changes. The store's first request for the first one lands only after both.
	late := func(first, second string) {
		released := make(chan struct{})
		var taken atomic.Bool
		far.Hold(func(r *http.Request) <-chan struct{} {
			if changesAFile(r) && taken.CompareAndSwap(false, true) {
				return released
			}
			return nil
		})
		equal(t, first, post(c.Nodes[0], first).Status, http.StatusOK)
		equal(t, second, post(c.Nodes[1], second).Status, http.StatusOK)
		close(released)
		far.AwaitHeld()
	}
	late("files/put?key=a&value=1", "files/delete?key=a")
	c.Nodes[0].Expect("files/get?key=a", "")

	post(c.Nodes[0], "files/put?key=b&value=1")
	late("files/delete?key=b", "files/put?key=b&value=2")
	c.Nodes[0].Expect("files/get?key=b", "2")

	for _, change := range []string{"put?key=gone/1&value=1", "delete?key=gone/1", "put?key=kept/1&value=1"} {
		post(c.Nodes[0], "files/"+change)
	}
	c.Nodes[1].Expect("files/list", "b,kept/")
	post(c.Nodes[0], "files/delete?key=b")
	post(c.Nodes[0], "files/delete?key=kept/1")
	inOwnAccount(t, c.Nodes[0], http.MethodDelete, "/r2/buckets/bucket", nil, nil)
}

func TestExpirySparesAnObjectThatIsWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	far := c.OnFarS3()
	deployBuckets(c)
	post(c.Nodes[0], "files/put?key=a&value=old")
	held := make(chan struct{})
	released := make(chan struct{})
	var taken atomic.Bool
	far.Hold(func(r *http.Request) <-chan struct{} {
		// The object's summary, which may still be on its way, has no condition.
		if changesAFile(r) && r.Header.Get("If-Match") != "" && taken.CompareAndSwap(false, true) {
			close(held)
			return released
		}
		return nil
	})
	// A bucket is gone through once when its rules change, so the new object is not met again.
	rule := object{"id": "old", "enabled": true, "deleteObjectsTransition": object{"condition": object{"type": "Date", "date": "2020-01-01T00:00:00Z"}}}
	inOwnAccount(t, c.Nodes[0], http.MethodPut, "/r2/buckets/bucket/lifecycle", object{"rules": []object{rule}}, nil)
	<-held
	equal(t, "the new write", post(c.Nodes[1], "files/put?key=a&value=new").Status, http.StatusOK)
	close(released)
	far.AwaitHeld()
	c.Nodes[0].Expect("files/get?key=a", "new")
}

func TestLargeValuesFromAWorker(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	deployBuckets(c)
	var puts sync.WaitGroup
	var stored atomic.Int32
	for i := range 4 {
		puts.Go(func() {
			query := url.Values{"key": {"once"}, "value": {fmt.Sprint(i)}, "size": {fmt.Sprint(9 << 20)}, "onlyIf": {`{"etagDoesNotMatch": "*"}`}}
			if reply := post(c.Nodes[i%2], "files/put?"+query.Encode()); reply.Body != "refused" {
				stored.Add(1)
			}
		})
	}
	puts.Wait()
	equal(t, "puts that found the key absent", stored.Load(), 1)
	c.Nodes[1].Expect(fmt.Sprint("files/parts?key=large&size=", 70<<20), fmt.Sprint(70<<20))
}

// bucketCall is one call on an R2 object. A value is "" while the object is absent.
type bucketCall struct {
	key, method, value string
	// expected, unless it is nil, is the value that the object must have for a change to go ahead.
	expected *string
}

// bucketAnswer has the value that a get read, or whether a change was refused. With unknown the call failed.
type bucketAnswer struct {
	value            string
	refused, unknown bool
}

var bucketModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{""} },
	Step: func(state, input, output any) []any {
		call := input.(bucketCall)
		answer := output.(bucketAnswer)
		holds := call.expected == nil || *call.expected == state
		switch {
		case call.method == "get" && (answer.unknown || answer.value == state):
			return []any{state}
		case call.method == "get":
			return nil
		case answer.unknown && holds:
			return []any{state, call.value}
		case answer.unknown, answer.refused && !holds:
			return []any{state}
		case !answer.refused && holds:
			return []any{call.value}
		}
		return nil
	},
}).ToModel()

// etagOf is that of a value as buckets.js stores it.
func etagOf(value string) string { return fmt.Sprintf("%x", md5.Sum([]byte(value+" "))) }

func (call bucketCall) byBinding(n *testbed.Node) bucketAnswer {
	query := url.Values{"key": {call.key}, "value": {call.value}}
	if call.expected != nil && *call.expected == "" {
		query.Set("onlyIf", `{"etagDoesNotMatch": "*"}`)
	} else if call.expected != nil {
		query.Set("onlyIf", `{"etagMatches": "`+etagOf(*call.expected)+`"}`)
	}
	reply := post(n, "files/"+call.method+"?"+query.Encode())
	return bucketAnswer{value: reply.Body, refused: reply.Body == "refused", unknown: reply.Status != http.StatusOK}
}

func (call bucketCall) byS3(t *testing.T, client *s3.Client) (answer bucketAnswer) {
	var match, noneMatch *string
	if call.expected != nil && *call.expected == "" {
		noneMatch = new("*")
	} else if call.expected != nil {
		match = new(etagOf(*call.expected))
	}
	var err error
	switch bucket := new("bucket"); call.method {
	case "put":
		_, err = client.PutObject(t.Context(), &s3.PutObjectInput{
			Bucket: bucket, Key: &call.key, Body: strings.NewReader(call.value + " "), IfMatch: match, IfNoneMatch: noneMatch,
		})
	case "delete":
		_, err = client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: bucket, Key: &call.key, IfMatch: match})
	default:
		var got *s3.GetObjectOutput
		if got, err = client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: bucket, Key: &call.key}); err == nil {
			body, _ := io.ReadAll(got.Body)
			answer.value = strings.TrimSpace(string(body))
		}
	}
	answer.refused = s3Code(err) == "PreconditionFailed"
	answer.unknown = err != nil && !answer.refused && s3Code(err) != "NoSuchKey"
	return answer
}

func TestR2IsLinearizableOnAStoreThatHoldsRequestsBack(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	far := c.OnFarS3()
	deployBuckets(c)
	key := testbed.AccessKey(t, c.Nodes[0].API)
	// A node sends a request again after 2 s, so each of these lands after its call, and after later ones.
	var held atomic.Int32
	chance := rand.New(rand.NewPCG(*faultSeed, 0))
	far.Hold(func(r *http.Request) <-chan struct{} {
		if !changesAFile(r) || chance.IntN(8) > 0 {
			return nil
		}
		held.Add(1)
		released := make(chan struct{})
		time.AfterFunc(2*time.Second+time.Duration(chance.IntN(2000))*time.Millisecond, func() { close(released) })
		return released
	})

	const keys, clientsForAKey = 6, 2
	histories := make([][]porcupine.Operation, keys)
	var mu sync.Mutex
	var clients sync.WaitGroup
	var refused, unknown atomic.Int32
	began := time.Now()
	record := func(id int, call bucketCall, send func() bucketAnswer) bucketAnswer {
		op := porcupine.Operation{ClientId: id, Input: call, Call: int64(time.Since(began))}
		answer := send()
		op.Output = answer
		op.Return = int64(time.Since(began))
		if answer.unknown {
			op.Return = math.MaxInt64 // It may land at any time.
			unknown.Add(1)
		}
		if answer.refused {
			refused.Add(1)
		}
		mu.Lock()
		defer mu.Unlock()
		histories[id%keys] = append(histories[id%keys], op)
		return answer
	}
	for id := range keys * clientsForAKey {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(*faultSeed, uint64(id+1)))
			n := c.Nodes[id/keys]
			client := testbed.S3Client(n.Listen, key)
			seen := ""
			for turn := range pick(50, 1500) {
				call := bucketCall{key: fmt.Sprint("k", id%keys), method: []string{"get", "get", "put", "put", "delete"}[random.IntN(5)]}
				byS3 := random.IntN(2) == 0
				if call.method == "put" {
					call.value = fmt.Sprint(id, "-", turn)
				}
				// Only S3's delete takes a condition, and only an ETag as that.
				if random.IntN(2) == 0 && (call.method == "put" || call.method == "delete" && byS3 && seen != "") {
					call.expected = new(seen)
				}
				answer := record(id, call, func() bucketAnswer {
					if byS3 {
						return call.byS3(t, client)
					}
					return call.byBinding(n)
				})
				if call.method == "get" && !answer.unknown {
					seen = answer.value
				}
			}
		})
	}
	clients.Wait()
	far.AwaitHeld()
	calls := 0
	for id := range keys {
		last := bucketCall{key: fmt.Sprint("k", id), method: "get"}
		record(id, last, func() bucketAnswer { return last.byBinding(c.Nodes[0]) })
		equal(t, "the history of "+last.key, porcupine.CheckOperationsTimeout(bucketModel, histories[id], time.Minute), porcupine.Ok)
		calls += len(histories[id])
	}
	t.Logf("%d calls: %d refused by their conditions, %d with no known outcome; %d requests held back", calls, refused.Load(), unknown.Load(), held.Load())
	equal(t, "conditions failed, and requests were held back", refused.Load() > 0 && held.Load() > 0, true)
	equal(t, "most calls were answered", int(unknown.Load()) < calls/5, true)
}
