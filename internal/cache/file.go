package cache

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"sync/atomic"
)

// An entry's file is the body, the record as JSON, and a footer: the body's
// checksum, the record's checksum and length, and a mark that ends in the
// format's version. Files are not synced, since a damaged one is only a miss.
const (
	fileMark   = "HCE3"
	footerSize = 16
	maxRecord  = 1 << 20
	// smallBody is the most that is kept in memory. A larger one costs less to send from its file, with no copy.
	smallBody = 128 << 10
	// openFileCost is what an open file counts for against a limit on memory, which so bounds their number too.
	openFileCost = smallBody
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("a cache entry is damaged")
)

// entry is a stored response whose file has been checked.
type entry struct {
	*record
	name     name
	size     int64 // of the body
	checksum uint32
	// The body is either in small, or at the start of file.
	small []byte
	file  *sharedFile
	// checked is how the file was when it was checked.
	checked os.FileInfo
	// unpurged is the change up to which it is known not to be purged.
	unpurged atomic.Uint64
}

// seal writes the record and the footer after a body.
func seal(f *os.File, r *record, size int64, checksum uint32) (total int64, err error) {
	text, err := json.Marshal(r)
	if err != nil || len(text) > maxRecord {
		return 0, errors.Join(err, errDamaged)
	}
	tail := text
	for _, n := range []uint32{checksum, crc32.Checksum(text, castagnoli), uint32(len(text))} {
		tail = binary.LittleEndian.AppendUint32(tail, n)
	}
	tail = append(tail, fileMark...)
	_, err = f.WriteAt(tail, size)
	total = size + int64(len(tail))
	return total, errors.Join(err, f.Truncate(total))
}

// readEntry checks a whole file.
func readEntry(f io.ReaderAt, total int64) (*entry, error) {
	var footer [footerSize]byte
	if _, err := f.ReadAt(footer[:], total-footerSize); err != nil {
		return nil, errDamaged
	}
	length := int64(binary.LittleEndian.Uint32(footer[8:]))
	e := &entry{size: total - footerSize - length, checksum: binary.LittleEndian.Uint32(footer[:])}
	if length > maxRecord || e.size < 0 {
		return nil, errDamaged
	}
	text := make([]byte, length)
	if _, err := f.ReadAt(text, e.size); err != nil ||
		crc32.Checksum(text, castagnoli) != binary.LittleEndian.Uint32(footer[4:]) ||
		json.Unmarshal(text, &e.record) != nil || e.record == nil || string(footer[12:]) != fileMark {
		return nil, errDamaged
	}
	sum := crc32.New(castagnoli)
	body := io.Reader(io.NewSectionReader(f, 0, e.size))
	if e.size <= smallBody {
		e.small = make([]byte, e.size)
		_, _ = io.ReadFull(body, e.small)
		_, _ = sum.Write(e.small)
	} else {
		_, _ = io.Copy(sum, body)
	}
	if sum.Sum32() != e.checksum {
		return nil, errDamaged
	}
	return e, nil
}

func (e *entry) memory() int64 {
	memory := int64(len(e.small)+128*len(e.Header)) + 512
	for _, url := range e.URLs {
		memory += int64(len(url))
	}
	if e.file != nil {
		memory += openFileCost
	}
	return memory
}

// isAsChecked reports whether the body can still be trusted.
func (e *entry) isAsChecked() bool {
	if e.file == nil {
		return true
	}
	now, err := e.file.Stat()
	return err == nil && unchanged(e.checked, now)
}

func (e *entry) body() io.ReaderAt {
	if e.file != nil {
		return e.file.File
	}
	return bytes.NewReader(e.small)
}

// close ends a reader's use of the entry, which may be nil.
func (e *entry) close() {
	if e != nil {
		e.file.release()
	}
}

func unchanged(a, b os.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
