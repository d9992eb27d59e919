package s3gateway

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
)

// A lease may be cut short only by a node that knows its process to be dead. Each
// has a note on the node's disk, so that the node knows also after it was killed itself.

type leaseNote struct {
	Format  int    `json:"format"`
	Key     string `json:"key"`
	Address string `json:"address"`
}

func (g *Gateway) notePath(lease string) string { return filepath.Join(g.Notes, path.Base(lease)) }

// note may fail: the lease then runs out by itself.
func (g *Gateway) note(key, address string) {
	text, _ := json.Marshal(leaseNote{1, key, address})
	_, _ = os.MkdirAll(g.Notes, 0o700), os.WriteFile(g.notePath(key), text, 0o600)
}

// FenceEarlier expires the leases that the node's last run left. Call it before Open.
func (g *Gateway) FenceEarlier() {
	notes, _ := filepath.Glob(filepath.Join(g.Notes, "*.json"))
	var fences errgroup.Group
	fences.SetLimit(16)
	for _, path := range notes {
		fences.Go(func() error {
			var note leaseNote
			if text, _ := os.ReadFile(path); json.Unmarshal(text, &note) == nil && note.Format == 1 {
				// Outside Linux, or if the folder is a copy, the process may still run.
				if conn, err := peerDialer.Dial("tcp", note.Address); errors.Is(err, syscall.ECONNREFUSED) {
					_ = g.fence(note.Key)
				} else if err == nil {
					_ = conn.Close()
				}
			}
			return os.Remove(path)
		})
	}
	_ = fences.Wait()
}

func (g *Gateway) fence(key string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	value, tag, err := g.store.Get(ctx, key)
	var lease map[string]json.RawMessage
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil || json.Unmarshal(value, &lease) != nil || lease == nil {
		return err
	}
	lease["expires_ms"] = json.RawMessage("0")
	value, _ = json.Marshal(lease)
	_, err = g.store.Write(ctx, key, value, store.Condition(tag))
	return err
}
