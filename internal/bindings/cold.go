package bindings

import (
	"io"
	"time"

	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// noteIfCold passes a call's wait for a start, or for an object's opening, on to the request that made it.
func (to callee) noteIfCold(result *dispatch.Result, began time.Time) {
	if result.Warmth != core.Cold || to.caller == nil {
		return
	}
	extend := to.caller.ColdCalls.Add(began, to.resource != nil || to.context.Entry.Object != nil || result.WaitedForData)
	if result.Frames != nil {
		// A session is open before its object is.
		result.Frames = watchedFrames{ReadCloser: result.Frames, onRead: extend}
	}
}

type watchedFrames struct {
	io.ReadCloser
	onRead func()
}

func (f watchedFrames) Read(p []byte) (int, error) {
	defer f.onRead()
	return f.ReadCloser.Read(p)
}
