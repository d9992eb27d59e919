package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// tables is what the running benchmark has printed.
var (
	tables strings.Builder
	out    = io.MultiWriter(os.Stdout, &tables)
)

func heading(columns ...any) {
	if tables.Len() > 0 {
		fmt.Fprintln(out)
	}
	row(columns...)
	fmt.Fprintln(out, strings.Repeat("|---", len(columns))+"|")
}

func row(cells ...any) {
	for _, cell := range cells {
		if d, ok := cell.(time.Duration); ok {
			cell = fmt.Sprintf("%.3g ms", d.Seconds()*1000)
			if d >= time.Second {
				cell = fmt.Sprintf("%.2f s", d.Seconds())
			}
		}
		fmt.Fprint(out, "| ", cell, " ")
	}
	fmt.Fprintln(out, "|")
}

var benchmarksPage = testbed.Root("docs", "benchmarks.md")

// findTables returns the place of the first tables after the paragraph that begins with a benchmark's name in bold.
func findTables(page, name string) (from, to int, _ error) {
	at := regexp.MustCompile(`(?m)^\*\*` + "`" + name + "`" + `\*\*(?s:.*?)\n(\|.*\n(?:\n?\|.*\n)*)`).FindStringSubmatchIndex(page)
	if at == nil {
		return 0, 0, fmt.Errorf("%s has no table for %s", benchmarksPage, name)
	}
	return at[2], at[3], nil
}

// writeTables replaces a benchmark's.
func writeTables(name, fresh string) error {
	page, err := os.ReadFile(benchmarksPage)
	if err != nil {
		return err
	}
	from, to, err := findTables(string(page), name)
	if err != nil {
		return err
	}
	return os.WriteFile(benchmarksPage, []byte(string(page[:from])+fresh+string(page[to:])), 0o644)
}
