package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"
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

// writeTables replaces the first tables after the paragraph that begins with a benchmark's name in bold.
func writeTables(path, name, fresh string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	at := regexp.MustCompile(`(?m)^\*\*` + "`" + name + "`" +
		`\*\*(?s:.*?)\n(\|.*\n(?:\n?\|.*\n)*)`).FindSubmatchIndex(page)
	if at == nil {
		return fmt.Errorf("%s has no table for %s", path, name)
	}
	return os.WriteFile(path, []byte(string(page[:at[2]])+fresh+string(page[at[3]:])), 0o644)
}
