// Package npm gets packages that are pinned by their hash. It lets the npm program download them, so
// that the user's registry, proxy and credentials apply.
package npm

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/store/fsync"
)

// Package is one release of a package. Sum is the SHA-512 of its tarball, in base64.
type Package struct{ Name, Version, Sum string }

// Fetch downloads the package into a new folder below dir, and has use take what it needs from
// the tarball. The folder is then removed.
func (p Package) Fetch(ctx context.Context, dir string, progress io.Writer, use func(tarball string) error) error {
	if err := fsync.MkdirAll(dir); err != nil {
		return err
	}
	work, err := os.MkdirTemp(dir, "fetch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	var said strings.Builder
	npm := exec.CommandContext(ctx, "npm", "pack", p.Name+"@"+p.Version, "--loglevel=error", "--cache",
		filepath.Join(work, "cache"), "--pack-destination", work)
	npm.Stderr = &said
	done := make(chan error, 1)
	go func() { done <- npm.Run() }()
	for running := true; running; {
		select {
		case err = <-done:
			running = false
		case <-time.After(time.Second):
			fmt.Fprintf(progress, "  %.1f MB\n", float64(folderSize(filepath.Join(work, "cache")))/1e6)
		}
	}
	tarballs, _ := filepath.Glob(filepath.Join(work, "*.tgz"))
	if err != nil || len(tarballs) != 1 {
		return fmt.Errorf("%w (%w): %s", ErrNoDownload, err, strings.TrimSpace(said.String()))
	}
	return use(tarballs[0])
}

// ErrNoDownload marks a failure of the npm program.
var ErrNoDownload = errors.New("npm pack failed")

func folderSize(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}

// Unpack checks a tarball against the hash, and then calls take for each of its files.
func (p Package) Unpack(tarball string, take func(name string, content io.Reader) error) error {
	file, err := os.Open(tarball)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha512.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return err
	}
	if sum := base64.StdEncoding.EncodeToString(hash.Sum(nil)); sum != p.Sum {
		return fmt.Errorf("the package's SHA-512 is %s, not the pinned %s. Check which registry npm uses", sum, p.Sum)
	}
	zip, err := gzip.NewReader(io.NewSectionReader(file, 0, size))
	if err != nil {
		return err
	}
	for entries := tar.NewReader(zip); ; {
		entry, err := entries.Next()
		if err == io.EOF {
			return nil
		}
		if err == nil {
			err = take(strings.TrimPrefix(entry.Name, "package/"), entries)
		}
		if err != nil {
			return err
		}
	}
}
