package node

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hearth-workers/hearth/internal/store/fsync"
)

// Files in a node's --data. All but the key and the default store can be made again.
const (
	keyFile    = "cluster-key"
	nameFile   = "name"
	accessFile = "api.json"
	caFile     = "ca.pem"
)

type dataDir string

func (d dataDir) path(name string) string { return filepath.Join(string(d), name) }

// lock keeps a second node out, until the file is closed.
func (d dataDir) lock() (*os.File, error) {
	if err := fsync.MkdirAll(string(d)); err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	file, err := os.OpenFile(d.path("lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("another node is using %s. Give each node its own --data", d)
	}
	return file, nil
}

// remembered returns a file's text, which fresh makes the first time.
func (d dataDir) remembered(name string, fresh func() string) (text string, made bool, err error) {
	kept, err := os.ReadFile(d.path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(kept)), false, err
	}
	text = fresh()
	return text, true, fsync.WriteFile(d.path(name), strings.NewReader(text+"\n"))
}

func freshName() string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	host = host[:min(len(host), 40)]
	if !label.MatchString(host) {
		host = "node"
	}
	return strings.ToLower(host + "-" + rand.Text()[:5])
}

// Access is how a client reaches a node's API.
type Access struct {
	Format  int    `json:"format"`
	BaseURL string `json:"base_url"`
	// Token is empty if the operator's token was set on another node.
	Token   string `json:"token"`
	Account string `json:"account"`
}

func (d dataDir) writeAccess(access Access) error {
	access.Format = 1
	data, _ := json.Marshal(access)
	return fsync.WriteFile(d.path(accessFile), bytes.NewReader(data))
}

// ReadAccess reads what a node left in its --data.
func ReadAccess(data string) (access Access, err error) {
	text, err := os.ReadFile(dataDir(data).path(accessFile))
	if errors.Is(err, fs.ErrNotExist) {
		return access, fmt.Errorf("no node has run in %s. Start one with `hearth serve`, or give the same --data. If one has failed to start, `hearth doctor` says why", data)
	}
	if err == nil {
		err = json.Unmarshal(text, &access)
	}
	return access, err
}
