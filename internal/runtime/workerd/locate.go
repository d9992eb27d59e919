package workerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/hearth-workers/hearth/internal/runtime/npm"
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

func (r release) fetch(ctx context.Context, path string, progress io.Writer) error {
	fmt.Fprintf(progress, "Fetching %s@%s with npm (about 50 MB, once)\n", r.name, Version)
	err := r.pinned().Fetch(ctx, filepath.Dir(path), progress, func(tarball string) error { return r.unpack(tarball, path) })
	if errors.Is(err, npm.ErrNoDownload) {
		return fmt.Errorf("%w\nInstall npm, or give --workerd", err)
	}
	if err == nil {
		fmt.Fprintf(progress, "  hash checked; kept as %s\n", path)
	}
	return err
}

func (r release) pinned() npm.Package { return npm.Package{Name: r.name, Version: Version, Sum: r.sum} }

func (r release) unpack(tarball, path string) error {
	return r.pinned().Unpack(tarball, func(name string, content io.Reader) error {
		if name != "bin/workerd" {
			return nil
		}
		temp, err := fsync.Temp(filepath.Dir(tarball), content)
		if err != nil {
			return err
		}
		return errors.Join(os.Chmod(temp, 0o755), os.Rename(temp, path))
	})
}
