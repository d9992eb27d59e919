package e2e

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("-short runs no end-to-end test: they need workerd, wrangler and more. Run scripts/test.")
		return
	}
	os.Exit(m.Run())
}
