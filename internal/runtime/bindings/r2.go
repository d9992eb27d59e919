package bindings

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/state/layout"
)

// workerd buffers over a megabyte of each body that it passes on to a slow reader. So the storage
// Worker only decides what an R2 get answers, and the caller's node sends a long body itself.

const (
	// r2SizeHeader is the length of the JSON that comes before an object's bytes.
	r2SizeHeader = "Cf-R2-Metadata-Size"
	longBody     = 512 << 10
	// maxDescription is above R2's limits for a key and its metadata, however they are escaped.
	maxDescription = 128 << 10
	// recordLimit bounds the read of a record. After it the storage Worker's body is used.
	recordLimit = 2 * time.Second
)

// description is the part of that JSON which says what bytes follow.
type description struct {
	Name, ETag string
	Size       int64
	Range      struct{ Offset, Length int64 }
}

// hasLongObject reports whether a response is that of an R2 get, with many bytes. The size is that of its JSON.
func hasLongObject(resp *relay.Response) (size int64, isLong bool) {
	size, _ = strconv.ParseInt(resp.Header.Get(r2SizeHeader), 10, 64)
	total, _ := strconv.ParseInt(resp.Header.Get("Content-Length"), 10, 64)
	return size, resp.Status == http.StatusOK && size > 0 && size <= maxDescription && total-size > longBody
}

// sendObject is Send for such a response.
func (c *Calls) sendObject(ctx context.Context, w http.ResponseWriter, bucket *catalog.Resource, resp *relay.Response, size int64) error {
	defer resp.Close()
	text := make([]byte, size)
	if _, err := io.ReadFull(resp, text); err != nil {
		return err
	}
	relay.CopyHeader(w.Header(), resp.Header)
	relay.WriteHeader(w, resp.Status)
	if _, err := w.Write(text); err != nil {
		return err
	}
	var d description
	_ = json.Unmarshal(text, &d)
	record := c.findRecord(ctx, bucket, d)
	// With no copies on disk, each slow body would hold a chunk in memory. The storage Worker's bucket bounds that.
	if record == nil || c.Chunks.IsOff() {
		return relay.Stream(w, resp)
	}
	resp.Close()
	account := layout.AccountPrefix(bucket.Account)
	return c.Chunks.NewReader().Copy(ctx, w, account, record.Chunks, d.Range.Offset, d.Range.Offset+d.Range.Length)
}

// findRecord returns nil unless the store still has the object that is described.
func (c *Calls) findRecord(ctx context.Context, bucket *catalog.Resource, d description) *layout.Record {
	ctx, cancel := context.WithTimeout(ctx, recordLimit)
	defer cancel()
	value, _, _ := c.Store.Get(ctx, layout.FilePrefix(bucket.Account, "r2/"+bucket.ID+"/"+d.Name)+layout.NameEnd)
	record, err := layout.ParseRecord(value)
	if err != nil || record == nil || record.ETag != `"`+d.ETag+`"` || record.Size != d.Size || d.Range.Length == 0 {
		return nil
	}
	return record
}
