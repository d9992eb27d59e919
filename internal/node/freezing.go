package node

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

const (
	freezeTrialTimeout = 30 * time.Second
	// descriptorsEach is what the node keeps open for an idle instance: its process, its output, the
	// socket for its calls, and its image.
	descriptorsEach = 4
)

// freezing is what a node has found of its means to freeze instances.
type freezing struct {
	freezer *freezer.Freezer
	config  core.FreezerConfig
	// maxInstances is 0 if the node does not freeze. Memory then runs out before processes or descriptors do.
	maxInstances int
	// got says all that to the operator. unavailable is set if it is less than was asked for.
	got         string
	unavailable bool
}

// tryFreezing keeps images on the disk that has dir.
func tryFreezing(ctx context.Context, c Config, engine *workerd.Engine, dir string) freezing {
	switch {
	case c.FreezeDisk == 0:
		return freezing{got: "off, by --freeze-disk 0"}
	case !c.Policy.Freezes():
		return freezing{got: "off, by --policy " + string(c.Policy)}
	}
	ctx, cancel := context.WithTimeout(ctx, freezeTrialTimeout)
	defer cancel()
	f := freezing{freezer: &freezer.Freezer{Dir: dir, Cores: max(c.Cores, 1)}}
	cost, err := engine.TryFreezing(ctx, f.freezer)
	if err != nil {
		return freezing{unavailable: true, got: fmt.Sprint("off, since it cannot be had here: ", err)}
	}
	f.config = core.FreezerConfig{After: c.FreezeAfter, Disk: int64(c.FreezeDisk)}
	// A quarter of each limit is left to connections, to the node's own threads, and to other programs.
	byDescriptors := descriptorLimit() * 3 / 4 / descriptorsEach
	byThreads := freezer.ThreadLimit(cmp.Or(c.Cgroup, sandbox.OwnCgroup())) * 3 / 4 / max(cost.Threads, 1)
	f.maxInstances = max(min(byDescriptors, byThreads, core.MaxInstances), 1)
	f.got = fmt.Sprintf("on, for up to %d instances and %s of images", f.maxInstances, c.FreezeDisk)
	return f
}

func descriptorLimit() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}

func (f freezing) finding() apitypes.Finding {
	found := finding("freezing", f.got, nil)
	if f.unavailable {
		found.Verdict = apitypes.Doubtful
	}
	return found
}

// examineFreezing tries it with no node running.
func examineFreezing(ctx context.Context, c Config, program string, box *sandbox.Sandbox) apitypes.Finding {
	dir, err := os.MkdirTemp("", "hearth-doctor-")
	if err != nil {
		return finding("freezing", "", err)
	}
	defer os.RemoveAll(dir)
	engine, err := workerd.New(program, filepath.Join(dir, "run"), workerd.Confinement{Sandbox: box, Assets: dir})
	if err != nil {
		return finding("freezing", "", err)
	}
	defer engine.Close()
	return tryFreezing(ctx, c, engine, dir).finding()
}
