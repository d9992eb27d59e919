package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/lab/ringreport"
	"github.com/hearth-workers/hearth/internal/lab/serverlist"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/ring"
)

type ringCommand struct {
	Pick     ringPick     `cmd:"" help:"Read keys from standard input, and print each with its server."`
	Report   ringReport   `cmd:"" help:"Show a ring's memory, imbalance and collisions."`
	Diff     ringDiff     `cmd:"" help:"Show what share of keys a change would move."`
	Status   ringStatus   `cmd:"" help:"Show the cluster's ring, and its migration."`
	Migrate  ringMigrate  `cmd:"" help:"Start moving the cluster to another scheme, or turn the two dials."`
	Rollback ringRollback `cmd:"" help:"Send every key back to the old ring."`
	Finish   ringFinish   `cmd:"" help:"End the migration, and free the ring that has no keys."`
	Trace    ringTrace    `cmd:"" help:"Say why a request for a URL goes where it does."`
}

// ringFlags describe a ring from a file.
type ringFlags struct {
	Servers  string      `required:"" placeholder:"FILE" help:"An nginx upstream block, or a CSV of name, weight and features."`
	Scheme   ring.Scheme `default:"rendezvous" enum:"rendezvous,ketama,ketama-compact" help:"One of: ${enum}."`
	Upstream string      `placeholder:"NAME" help:"Which upstream block, if the file has several."`
	Features []string    `env:"-" placeholder:"NAME" help:"Use only the servers that have all of these."`
	Points   float64     `xor:"points" placeholder:"N" help:"Points for each unit of weight, under ketama (160, as nginx)."`
	Error    float64     `xor:"points" placeholder:"PERCENT" help:"Derive the points from this wanted error."`
}

func (f ringFlags) read() (list *serverlist.List, err error) {
	err = readText(f.Servers, func(r io.Reader) (err error) {
		list, err = serverlist.Read(r, f.Upstream)
		return err
	})
	return list, err
}

func (f *ringFlags) build(list *serverlist.List) (*ring.Ring, error) {
	var options []ring.Option
	if list.Nginx {
		options = append(options, ring.WithListOrder())
	}
	if f.Error < 0 {
		return nil, errors.New("--error is a percentage above 0")
	}
	if f.Error > 0 && f.Points == 0 {
		f.Points = ringreport.PointsPerWeight(list.Servers, ring.PointsForError(len(list.Servers), f.Error/100))
	}
	if f.Points != 0 {
		options = append(options, ring.WithPoints(f.Points))
	}
	r, err := ring.New(f.Scheme, list.Servers, options...)
	if err != nil {
		return nil, err
	}
	if len(f.Features) > 0 {
		r = r.Having(strings.Fields(strings.ToLower(strings.Join(f.Features, " ")))...)
	}
	if _, ok := r.Pick(""); !ok {
		return nil, fmt.Errorf("%s: every server is down, or lacks one of --features", f.Servers)
	}
	return r, nil
}

func (f *ringFlags) load() (*serverlist.List, *ring.Ring, error) {
	list, err := f.read()
	if err != nil {
		return nil, nil, err
	}
	r, err := f.build(list)
	return list, r, err
}

type ringPick struct{ ringFlags }

const maxKey = 1 << 20

func (c *ringPick) Run() error {
	_, r, err := c.load()
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	err = readText("-", func(in io.Reader) error {
		keys := bufio.NewScanner(in)
		line := 1
		for keys.Buffer(nil, maxKey); keys.Scan(); line++ {
			for key := range strings.SplitSeq(keys.Text(), "\r") {
				key = strings.TrimSpace(key)
				if key == "" {
					continue
				}
				server, _ := r.Pick(key)
				_, _ = out.WriteString(key + "\t" + server + "\n")
			}
		}
		if errors.Is(keys.Err(), bufio.ErrTooLong) {
			return fmt.Errorf("line %d: a key may have up to %s", line, bytesize.Size(maxKey))
		}
		return keys.Err()
	})
	return errors.Join(err, out.Flush())
}

type ringReport struct {
	ringFlags
	listing
	HTML string `placeholder:"FILE" help:"Also write the report, with a plot of error against points, as one HTML file."`
}

func (c *ringReport) Run() error {
	list, r, err := c.load()
	if err != nil {
		return err
	}
	report := ringreport.Measure(c.Scheme, r)
	if c.JSON {
		err = printJSON(report)
	} else {
		err = printTable(report.Table())
	}
	if err != nil || c.HTML == "" {
		return err
	}
	var bar progress
	defer bar.clear()
	members := slices.DeleteFunc(list.Servers, func(s ring.Server) bool { _, in := report.Shares[s.Name]; return !in })
	page, err := report.Page(members, func(done float64) { bar.show("plotting", done) })
	if err != nil {
		return err
	}
	return writePage(c.HTML, page)
}

type ringDiff struct {
	ringFlags
	To       string  `placeholder:"FILE" help:"The servers after the change (the same)."`
	ToScheme string  `placeholder:"SCHEME" help:"The scheme after the change (the same)."`
	ToPoints float64 `placeholder:"N" help:"The points after the change (the same)."`
	listing
}

func (c *ringDiff) Run() error {
	if c.To == "" && c.ToScheme == "" && c.ToPoints == 0 {
		return errors.New("say what changes, with --to, --to-scheme or --to-points")
	}
	_, before, err := c.load()
	if err != nil {
		return err
	}
	next := c.ringFlags
	next.Servers = cmp.Or(c.To, c.Servers)
	next.Scheme = cmp.Or(ring.Scheme(c.ToScheme), c.Scheme)
	next.Points = cmp.Or(c.ToPoints, c.Points)
	_, after, err := next.load()
	if err != nil {
		return err
	}
	diff := ringreport.Compare(before, after)
	if c.JSON {
		return printJSON(diff)
	}
	return printTable([][]string{
		{"keys that move", ringreport.Percent(diff.Moved), "of " + strconv.Itoa(diff.Keys) + " sampled"},
		{"the least that could", ringreport.Percent(diff.Least), "given each server's share before and after"},
	})
}
