package workerd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestAPackageWithAnotherHashIsRefused(t *testing.T) {
	tarball := filepath.Join(t.TempDir(), "workerd.tgz")
	path := filepath.Join(t.TempDir(), "workerd")
	if err := os.WriteFile(tarball, []byte("something else"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := releases["linux/amd64"].unpack(tarball, path); err == nil || !strings.Contains(err.Error(), "not the pinned") {
		t.Fatalf("got %v", err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Fatal("it was kept")
	}
}

func FuzzLog(f *testing.F) {
	f.Add([]byte(`{"level":"error","source":"a.c++:1","message":"cut \"short`))
	f.Add([]byte(`{"level":"log","message":"whole"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if entry := parseLog(line); !utf8.ValidString(entry.Message) {
			t.Fatalf("got %+v", entry)
		}
	})
}
