package workerd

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
	"runtime"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/store/fsync"
)

// Version is the workerd that Hearth is built for. It calls itself by releaseDate.
const (
	Version     = "1.20261211.1"
	releaseDate = "2026-12-11"
)

// release is one of workerd's own npm packages, and the SHA-512 of its tarball.
type release struct{ name, sum string }

var releases = map[string]release{
	"linux/amd64": {"@cloudflare/workerd-linux-64",
		"yKgtx8aOxOEKI1M0Oiisq7Yt2EkW6sDOnrATwPi5O+Qo19rPLLLxEEz+8FC8taWOHgjdNbM+QoC1pXtE0TYjYA=="},
	"linux/arm64": {"@cloudflare/workerd-linux-arm64",
		"drxdKW9jzxRBLEnBkgXoGzDsM/sUQsgyjMtp3IOQzqepqGi4MdHq8Q36kC0Cjfc3NzW7AfpV2C2upUD4n2PrBg=="},
	"darwin/amd64": {"@cloudflare/workerd-darwin-64",
		"GudjtwLsONqO+yhSXbY2mE+NbEVya7GOAT7rb5sDpliBLXjiruCmprHRRypoJ3xWQGR04Jl4RiDle9eUkHAgag=="},
	"darwin/arm64": {"@cloudflare/workerd-darwin-arm64",
		"DPOh6GJptWrSZSxU2UY+zHK0trurvHgEzX3eGpUow9lRtJTtwXINMCxeOra1M2Pt5RZx6QL5VtGnASoQNRfXyQ=="},
}

// Locate returns the path of workerd: the given one, else the one beside this
// program, else the one in the user's cache folder, which it fetches if need
// be. It tells the user of anything slow or unusual on progress.
func Locate(ctx context.Context, given string, progress io.Writer) (string, error) {
	if given != "" {
		path, err := exec.LookPath(given)
		if err == nil {
			err = CheckVersion(ctx, path)
		}
		if errors.Is(err, errOtherVersion) {
			fmt.Fprintf(progress, "warning: %v\n", err)
		} else if err != nil {
			return "", fmt.Errorf("--workerd: %w. Leave it out to have workerd fetched", err)
		}
		return path, nil
	}
	if self, err := os.Executable(); err == nil {
		if path := filepath.Join(filepath.Dir(self), "workerd"); CheckVersion(ctx, path) == nil {
			return path, nil
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder to keep workerd in: %w. Give --workerd", err)
	}
	path := filepath.Join(cache, "hearth", "workerd-"+Version, "workerd")
	if CheckVersion(ctx, path) == nil {
		return path, nil
	}
	if err := Fetch(ctx, runtime.GOOS+"/"+runtime.GOARCH, path, progress); err != nil {
		return "", err
	}
	return path, CheckVersion(ctx, path)
}

// Fetch puts the pinned workerd for a platform, such as linux/arm64, at a path.
func Fetch(ctx context.Context, platform, path string, progress io.Writer) error {
	wanted, ok := releases[platform]
	if !ok {
		return fmt.Errorf("there is no workerd to fetch for %s. Give --workerd", platform)
	}
	if err := wanted.fetch(ctx, path, progress); err != nil {
		return fmt.Errorf("fetching workerd %s: %w", Version, err)
	}
	return nil
}

var errOtherVersion = errors.New("another version of workerd")

// CheckVersion fails unless the program is the pinned workerd.
func CheckVersion(ctx context.Context, path string) error {
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	first, _, _ := strings.Cut(string(out), "\n")
	switch {
	case err != nil:
		return fmt.Errorf("%s does not run: %w", path, err)
	case !strings.HasPrefix(first, "workerd "):
		return fmt.Errorf("%s is not workerd", path)
	case first != "workerd "+releaseDate:
		return fmt.Errorf("%s is %w (%s); Hearth is tested with %s", path, errOtherVersion, first, Version)
	}
	return nil
}

// fetch lets npm download the package, so that the user's registry, proxy and
// credentials apply.
func (r release) fetch(ctx context.Context, path string, progress io.Writer) error {
	if err := fsync.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), "fetch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	fmt.Fprintf(progress, "Fetching %s@%s with npm (about 50 MB, once)\n", r.name, Version)
	var said strings.Builder
	npm := exec.CommandContext(ctx, "npm", "pack", r.name+"@"+Version, "--loglevel=error", "--cache",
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
		return fmt.Errorf("npm pack failed (%w). Install npm, or give --workerd\n%s", err, said.String())
	}
	if err := r.unpack(tarballs[0], path); err != nil {
		return err
	}
	fmt.Fprintf(progress, "  hash checked; kept as %s\n", path)
	return nil
}

func folderSize(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}

func (r release) unpack(tarball, path string) error {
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
	if sum := base64.StdEncoding.EncodeToString(hash.Sum(nil)); sum != r.sum {
		return fmt.Errorf("the package's SHA-512 is %s, not the pinned %s. Check which registry npm uses", sum, r.sum)
	}
	zip, err := gzip.NewReader(io.NewSectionReader(file, 0, size))
	if err != nil {
		return err
	}
	for entries := tar.NewReader(zip); ; {
		entry, err := entries.Next()
		if err != nil {
			return fmt.Errorf("finding workerd in its package: %w", err)
		}
		if entry.Name == "package/bin/workerd" {
			temp, err := fsync.Temp(filepath.Dir(tarball), entries)
			if err != nil {
				return err
			}
			return errors.Join(os.Chmod(temp, 0o755), os.Rename(temp, path))
		}
	}
}
