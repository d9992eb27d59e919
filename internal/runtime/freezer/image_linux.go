package freezer

// An image is a file of chunks. Each is encrypted by itself, and perhaps compressed first, so that
// several cores can thaw at once. The key and the list of chunks are only in this process's memory,
// so the file has no header and needs no version: no other process will ever read it.

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// chunkSize is the most pages in a chunk, in bytes. They then stay in a core's own cache while they are worked on.
	chunkSize = 256 << 10
	// maxThawCores is about where more cores only wait for the kernel's locks.
	maxThawCores = 8
)

type image struct {
	file       *os.File
	size       int64
	key        [16]byte
	chunks     []chunk
	compressed bool
}

// chunk is a part of the file, and where its pages belong.
type chunk struct {
	offset, size int64
	pages        []region
}

// buffers are for the work on one chunk.
type buffers struct{ pages, packed []byte }

var spareBuffers = sync.Pool{New: func() any {
	const tagSize = 16
	return &buffers{make([]byte, chunkSize), make([]byte, s2.MaxEncodedLen(chunkSize)+tagSize)}
}}

func (im *image) cipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher(im.key[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// nonce is unique, as each image has its own key. It also keeps a chunk from passing for another.
func nonce(index int) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(index))
}

var (
	errTooLarge = errors.New("its image is larger than the disk that was set aside for it")
	errDiskFull = errors.New("the disk is nearly full")
)

// spareDisk is what images may still take of the disk that has the file. A tenth of that disk, or
// 2 GiB, is left to what cannot do without it, such as Durable Objects.
func spareDisk(file *os.File) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Fstatfs(int(file.Fd()), &disk)
	reserve := min(int64(disk.Blocks)*disk.Bsize/10, 2<<30)
	return int64(disk.Bavail)*disk.Bsize - reserve, err
}

// saveImage writes the pages of a stopped process.
func saveImage(ctx context.Context, dir string, pid int, used []region, plan Plan) (*image, error) {
	file, err := os.CreateTemp(dir, "image")
	if err != nil {
		return nil, err
	}
	im := &image{file: file, compressed: plan.Compress}
	_, _ = rand.Read(im.key[:])
	if err = os.Remove(file.Name()); err == nil {
		err = im.save(ctx, pid, used, plan.MaxDisk)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return im, nil
}

func (im *image) save(ctx context.Context, pid int, used []region, maxDisk int64) error {
	spare, err := spareDisk(im.file)
	if err != nil {
		return err
	}
	aead, err := im.cipher()
	if err != nil {
		return err
	}
	memory, err := openMemory(pid)
	if err != nil {
		return err
	}
	defer memory.close()
	b := spareBuffers.Get().(*buffers)
	defer spareBuffers.Put(b)
	for len(used) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		var pages []region
		pages, used = cutChunk(used)
		if err := memory.read(b.pages, pages); err != nil {
			return fmt.Errorf("reading its memory: %w", err)
		}
		pages, content := dropZeroPages(pages, b.pages)
		if im.compressed {
			//nolint:staticcheck // Its successor would be one more module, and has not been measured here.
			content = s2.Encode(b.packed, content)
		}
		sealed := aead.Seal(b.packed[:0], nonce(len(im.chunks)), content, nil)
		switch size := im.size + int64(len(sealed)); {
		case size > maxDisk:
			return errTooLarge
		case size > spare:
			return errDiskFull
		}
		if _, err := im.file.Write(sealed); err != nil {
			return err
		}
		im.chunks = append(im.chunks, chunk{im.size, int64(len(sealed)), pages})
		im.size += int64(len(sealed))
		runtime.Gosched() // Requests come first.
	}
	return nil
}

// cutChunk takes up to chunkSize bytes from the front of a list.
func cutChunk(regions []region) (first, rest []region) {
	for room := uint64(chunkSize); room > 0 && len(regions) > 0; {
		part := regions[0]
		part.end = min(part.end, part.start+room)
		first = append(first, part)
		room -= part.size()
		regions[0].start = part.end
		if regions[0].size() == 0 {
			regions = regions[1:]
		}
	}
	return first, regions
}

var zeroPage = make([]byte, pageSize)

// dropZeroPages leaves out the pages that will read as zeros anyway. It moves the others up in content.
func dropZeroPages(regions []region, content []byte) (kept []region, keptContent []byte) {
	keptContent = content[:0]
	for _, r := range regions {
		for address := r.start; address < r.end; address += pageSize {
			page := content[:pageSize]
			content = content[pageSize:]
			if !r.anonymous || !bytes.Equal(page, zeroPage) {
				kept = appendPage(kept, address, r)
				keptContent = append(keptContent, page...)
			}
		}
	}
	return kept, keptContent
}

// restore writes the pages back into the process.
func (im *image) restore(pid, cores int) error {
	aead, err := im.cipher()
	if err != nil {
		return err
	}
	memory, err := openMemory(pid)
	if err != nil {
		return err
	}
	defer memory.close()
	// The disk reads the whole file while the first chunks are written back.
	_ = unix.Fadvise(int(im.file.Fd()), 0, im.size, unix.FADV_WILLNEED)
	var taken atomic.Int64
	var writers errgroup.Group
	for range min(cores, maxThawCores) {
		writers.Go(func() error {
			b := spareBuffers.Get().(*buffers)
			defer spareBuffers.Put(b)
			for {
				index := int(taken.Add(1) - 1)
				if index >= len(im.chunks) {
					return nil
				}
				content, err := im.open(aead, index, b)
				if err != nil {
					return fmt.Errorf("its image is damaged: %w", err)
				}
				if err := memory.write(content, im.chunks[index].pages); err != nil {
					return fmt.Errorf("writing its memory: %w", err)
				}
			}
		})
	}
	return writers.Wait()
}

// open returns a chunk's pages, which are in b.
func (im *image) open(aead cipher.AEAD, index int, b *buffers) ([]byte, error) {
	sealed := b.packed[:im.chunks[index].size]
	if _, err := im.file.ReadAt(sealed, im.chunks[index].offset); err != nil {
		return nil, err
	}
	content, err := aead.Open(sealed[:0], nonce(index), sealed, nil)
	if err != nil || !im.compressed {
		return content, err
	}
	return s2.Decode(b.pages, content)
}
