package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/hearth-workers/hearth/internal/control/textfile"
	"github.com/hearth-workers/hearth/internal/lab/plot"
)

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func writePage(path string, page plot.Page) error {
	var html bytes.Buffer
	if err := page.Write(&html); err != nil {
		return err
	}
	return os.WriteFile(path, html.Bytes(), 0o644)
}

// readText gives read a file's text, and names the file in an error. - is standard input.
func readText(path string, read func(io.Reader) error) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	}
	text, err := textfile.NewReader(file)
	if err == nil {
		err = read(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// progress shows a long step on standard error: in place on a terminal, and as a line now and then elsewhere.
type progress struct {
	mu    sync.Mutex
	next  time.Time
	shown bool
}

func (p *progress) show(step string, done float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next.IsZero() {
		p.next = time.Now().Add(500 * time.Millisecond)
	}
	if time.Now().Before(p.next) {
		return
	}
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		fmt.Fprintf(os.Stderr, "\r\x1b[K%s: %.0f%%", step, 100*done)
		p.next = time.Now().Add(200 * time.Millisecond)
		p.shown = true
	} else {
		fmt.Fprintf(os.Stderr, "%s: %.0f%%\n", step, 100*done)
		p.next = time.Now().Add(10 * time.Second)
	}
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
