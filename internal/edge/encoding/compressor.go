package encoding

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

const (
	// maxStreams bounds the responses that hold an encoder. Further ones are sent plain.
	maxStreams = 256
	// maxWindows bounds the responses that are being decoded from Brotli or zstd, which takes up to 16 MiB each.
	maxWindows = 64
	// maxWhole is the largest body that is compressed whole and kept. It is the largest static file.
	maxWhole = 25 << 20
	// maxGathering bounds the bodies that are being gathered for that, or sent. Further ones are streamed.
	maxGathering = 64 << 20
	// maxKept bounds the compressed bodies that are kept, and keptOverhead is what each costs besides.
	maxKept      = 64 << 20
	keptOverhead = 256
)

// Compressor is what a node's responses share: the limits, and the bodies that have been compressed.
type Compressor struct {
	streams, windows, gathering *semaphore.Weighted
	compressing                 singleflight.Group
	seed                        uint64

	mu        sync.Mutex
	kept      *simplelru.LRU[keptKey, []byte]
	keptBytes int

	compressed, reused, decoded, skipped prometheus.Counter
}

// keptKey names a body by its content. An ETag would not do, as a Worker may give one visitor
// another body than the next under the same tag. With the host in it, even a collision stays within one site.
type keptKey struct {
	host    string
	coding  Coding
	content xxh3.Uint128
}

// NewCompressor returns a Compressor that has kept nothing.
func NewCompressor(metrics prometheus.Registerer) *Compressor {
	responses := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_encoded_responses_total",
		Help: "Responses that were compressed, reused an earlier compression, were decoded, or skipped it for lack of room.",
	}, []string{"how"})
	c := &Compressor{
		streams:    semaphore.NewWeighted(maxStreams),
		windows:    semaphore.NewWeighted(maxWindows),
		gathering:  semaphore.NewWeighted(maxGathering),
		seed:       rand.Uint64(),
		compressed: responses.WithLabelValues("compressed"),
		reused:     responses.WithLabelValues("reused"),
		decoded:    responses.WithLabelValues("decoded"),
		skipped:    responses.WithLabelValues("skipped"),
	}
	c.kept, _ = simplelru.NewLRU(math.MaxInt32, func(_ keptKey, body []byte) { c.keptBytes -= len(body) + keptOverhead })
	return c
}

// compressOnce returns a whole body in a coding. Nothing may change what it returns.
func (c *Compressor) compressOnce(host string, coding Coding, plain []byte) []byte {
	key := keptKey{host: host, coding: coding, content: xxh3.Hash128Seed(plain, c.seed)}
	counter := c.reused
	body, found := c.lookUp(key)
	if !found {
		shared, _, _ := c.compressing.Do(fmt.Sprint(key), func() (any, error) {
			if body, found := c.lookUp(key); found {
				return body, nil
			}
			counter = c.compressed
			body := compress(coding, plain)
			c.keep(key, body)
			return body, nil
		})
		body = shared.([]byte)
	}
	counter.Inc()
	return body
}

func (c *Compressor) lookUp(key keptKey) ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kept.Get(key)
}

func (c *Compressor) keep(key keptKey, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept.Add(key, body)
	c.keptBytes += len(body) + keptOverhead
	for c.keptBytes > maxKept {
		c.kept.RemoveOldest()
	}
}

func compress(coding Coding, plain []byte) []byte {
	var out bytes.Buffer
	e := takeEncoder(coding, &out)
	defer returnEncoder(coding, e)
	// A buffer takes every write.
	_, _ = e.Write(plain)
	_ = e.Close()
	return bytes.Clone(out.Bytes())
}
