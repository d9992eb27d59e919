package cache

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func noise(size int, seed byte) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// video is a file at an origin that serves ranges.
type video struct {
	*site
	body, headers atomic.Value
}

const videoSize = 5*sliceSize + 123

func withVideo(t *testing.T, headers string, test func(*testing.T, *video)) {
	synctest.Test(t, func(t *testing.T) {
		v := new(video)
		v.body.Store(noise(videoSize, 1))
		v.headers.Store(headers)
		v.site = newSite(t, 2, func(_ *site, w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			if r.Header.Get("Cookie") == "banned" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			for name, values := range header(v.headers.Load().(string)) {
				w.Header()[name] = values
			}
			http.ServeContent(w, r, "a.mp4", time.Time{}, strings.NewReader(v.body.Load().(string)))
		})
		test(t, v)
	})
}

// seek checks a range's bytes, and returns the cache's status.
func (v *video) seek(from, to int) string {
	v.t.Helper()
	answer := v.sendTo(v.t.Context(), httptest.NewRecorder(), from%2, http.MethodGet, fmt.Sprintf("Range: bytes=%d-%d", from, to-1))
	status, body, _ := strings.Cut(answer, " ")
	if status != "aborted" && body != v.body.Load().(string)[from:to] {
		v.t.Errorf("bytes %d to %d: got %s with %d others", from, to, status, len(body))
	}
	return status
}

func (v *video) expectSeek(from, to int, status string, asked int32) {
	v.t.Helper()
	before := v.asked.Load()
	if got := v.seek(from, to); got != status || v.asked.Load()-before != asked {
		v.t.Errorf("bytes %d to %d: %s after %d requests, want %s after %d", from, to, got, v.asked.Load()-before, status, asked)
	}
	synctest.Wait()
}

const tagged = `Cache-Control: max-age=600|Etag: "a"`

func TestASeekFetchesOnlyItsSlices(t *testing.T) {
	withVideo(t, tagged, func(t *testing.T, v *video) {
		v.expectSeek(3*sliceSize+5, 3*sliceSize+50, "MISS", 1)
		v.expectSeek(3*sliceSize+1000, 4*sliceSize, "HIT", 0)
		v.expectSeek(sliceSize-1, sliceSize+1, "MISS", 2)
		v.expectSeek(0, videoSize, "HIT", 3)
		if got := v.send(t.Context(), 0, http.MethodGet); got != "HIT "+v.body.Load().(string) {
			t.Errorf("the whole: %.10q", got)
		}
		w := httptest.NewRecorder()
		v.sendTo(t.Context(), w, 0, http.MethodGet, "Range: bytes=99999999-")
		if w.Code != http.StatusRequestedRangeNotSatisfiable {
			t.Errorf("past the end: %d", w.Code)
		}
		time.Sleep(time.Hour)
		v.expectSeek(5, 3*sliceSize, "REVALIDATED", 1)
		v.send(t.Context(), 0, http.MethodPost)
		v.expectSeek(5, 6, "MISS", 1)
	})
}

func TestACrowdSharesEachSlice(t *testing.T) {
	withVideo(t, tagged, func(t *testing.T, v *video) {
		var visitors sync.WaitGroup
		for i := range 24 {
			visitors.Go(func() { v.seek(i%6*sliceSize+i, i%6*sliceSize+100) })
		}
		visitors.Wait()
		if v.asked.Load() != 6 {
			t.Errorf("the origin was asked %d times", v.asked.Load())
		}
	})
}

func TestSlicesOfTwoVersionsAreNeverJoined(t *testing.T) {
	withVideo(t, tagged, func(t *testing.T, v *video) {
		change := func(seed byte) {
			v.body.Store(noise(videoSize, seed))
			v.headers.Store(fmt.Sprintf(`Cache-Control: max-age=600|Etag: "%d"`, seed))
		}
		v.expectSeek(0, 10, "MISS", 1)
		change(2)
		v.expectSeek(sliceSize, sliceSize+10, "MISS", 2)
		v.expectSeek(0, 10, "MISS", 1)
		change(3)
		v.expectSeek(0, videoSize, "aborted", 1)
		if status := v.seek(0, videoSize); status == "aborted" {
			t.Error("the next try broke off too")
		}
	})
}

func TestWhatCannotBeSlicedStillGetsItsRange(t *testing.T) {
	for _, headers := range []string{"Cache-Control: max-age=600", `Cache-Control: max-age=600|Etag: W/"a"`, `Cache-Control: private|Etag: "a"`} {
		withVideo(t, headers, func(t *testing.T, v *video) {
			v.expectSeek(sliceSize+5, sliceSize+50, "BYPASS", 2)
			v.expectSeek(sliceSize+5, sliceSize+50, "BYPASS", 1)
		})
	}
}

func TestAnyRangesGiveTheOriginsBytes(t *testing.T) {
	withVideo(t, tagged, func(t *testing.T, v *video) {
		random := rand.New(rand.NewPCG(1, 1))
		for i := range 40 {
			from := min(max(random.IntN(6)*sliceSize+random.IntN(5)-2, 0), videoSize-1)
			if v.seek(from, min(from+1+random.IntN(sliceSize+3), videoSize)) == "aborted" {
				t.Fatal("it broke off")
			}
			if i%10 == 0 {
				v.nodes[i/10%2].Empty()
			}
		}
	})
}

func TestASliceForOneVisitorIsNotShared(t *testing.T) {
	withVideo(t, tagged, func(t *testing.T, v *video) {
		v.expectSeek(0, 10, "MISS", 1)
		v.headers.Store(`Cache-Control: private|Etag: "a"`)
		v.expectSeek(sliceSize, sliceSize+10, "BYPASS", 3)
		v.expectSeek(sliceSize, sliceSize+10, "BYPASS", 1)
	})
}

func TestOneVisitorsRefusalLeavesTheSlices(t *testing.T) {
	withVideo(t, tagged, func(t *testing.T, v *video) {
		v.expectSeek(0, 10, "MISS", 1)
		w := httptest.NewRecorder()
		v.sendTo(t.Context(), w, 0, http.MethodGet, fmt.Sprintf("Range: bytes=%d-|Cookie: banned", sliceSize))
		if w.Code != http.StatusForbidden {
			t.Errorf("got %d", w.Code)
		}
		v.expectSeek(0, 10, "HIT", 0)
	})
}

func TestA304WithOtherValidatorsVoidsTheSlices(t *testing.T) {
	const day = `Cache-Control: max-age=600|Etag: W/"a"|Last-Modified: 0%d Jan 1990 00:00:00 GMT`
	sliced := &record{Header: rawHeader(header(fmt.Sprintf(day, 2))), Slices: newSlicing(videoSize)}
	if !sliced.isConfirmedBy(header(`Etag: W/"a"`)) || sliced.isConfirmedBy(header(fmt.Sprintf(day, 1))) {
		t.Error("a 304 must confirm slices only if it leaves their validators as they are")
	}
}
