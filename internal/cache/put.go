package cache

import (
	"bufio"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
	"time"
)

// maxPutHead bounds the head of a response that a Worker puts.
const maxPutHead = 128 << 10

// put stores the response that is the request's body, and returns the status
// to answer with. workerd writes a head and then the bare body, even where the
// head says that it is chunked.
func (c *Cache) put(url id, ask *Ask) int {
	const notStored = http.StatusRequestEntityTooLarge
	if ask.Request.Body == nil {
		return notStored
	}
	source := &io.LimitedReader{R: ask.Request.Body.Reader(), N: maxPutHead}
	in := bufio.NewReader(source)
	line, _ := textproto.NewReader(in).ReadLine()
	header, err := textproto.NewReader(in).ReadMIMEHeader()
	_, line, _ = strings.Cut(line, " ")
	code, _ := strconv.Atoi(line[:min(len(line), 3)])
	now := time.Now()
	r, _ := newRecord(ask, c.config.Catalog.Snapshot(), code, http.Header(header), now, now)
	if err != nil || r == nil {
		return notStored
	}
	body, err := c.disk.newSpool(func() {})
	if err != nil {
		return notStored
	}
	defer body.leave()
	status := notStored
	source.N = c.disk.maxBody() + 1
	// The status says whether it was stored.
	_ = body.copy(in, c.disk.maxBody(), func(size int64, checksum uint32) {
		if c.disk.commit(body.file, url, r, size, checksum) == nil {
			status = http.StatusNoContent
		}
	})
	return status
}
