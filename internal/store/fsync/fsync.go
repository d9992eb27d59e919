// Package fsync writes files so that a crash leaves the old content or the
// new, never a part.
package fsync

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Temp writes r to a new private file in dir, syncs it and returns its path.
func Temp(dir string, r io.Reader) (string, error) {
	f, err := os.CreateTemp(dir, ".tmp-")
	if err != nil {
		return "", err
	}
	if _, err = io.Copy(f, r); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
		return "", err
	}
	return f.Name(), nil
}

// WriteFile replaces the file at path, which only its owner may read.
func WriteFile(path string, r io.Reader) error {
	temp, err := Temp(filepath.Dir(path), r)
	if err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		_ = os.Remove(temp)
		return err
	}
	return Dir(filepath.Dir(path))
}

// Dir makes a directory's entries durable.
func Dir(path string) error {
	d, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MkdirAll makes a private directory and its parents, durably.
func MkdirAll(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return Dir(parent)
}
