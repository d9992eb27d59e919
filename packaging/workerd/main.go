// Command workerd fetches the pinned workerd for scripts/package, and puts Pyodide beside it: workerd PLATFORM PATH.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("give a platform, such as linux/arm64, and a path")
	}
	if err := workerd.Fetch(context.Background(), os.Args[1], os.Args[2], os.Stderr); err != nil {
		log.Fatal(err)
	}
	for _, release := range python.Releases {
		if err := release.Fetch(context.Background(), filepath.Dir(os.Args[2])); err != nil {
			log.Fatal(err)
		}
	}
}
