package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/node"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/internal/node/version"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

type statusCommand struct {
	listing
	Search string `arg:"" optional:"" help:"Show only the Workers and rooms whose names have this."`
}

const statusWorkers = 20

func percent(part, whole int64) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}

func describeInstances(byNode, frozen map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(byNode)) {
		part := fmt.Sprintf("%d on %s", byNode[name], name)
		if frozen[name] > 0 {
			part += fmt.Sprintf(" (%d frozen)", frozen[name])
		}
		parts = append(parts, part)
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (c *statusCommand) Run(ctx context.Context, remote client.Client) error {
	var o apitypes.Overview
	if err := remote.Call(ctx, http.MethodGet, "/hearth/v1/overview?background&search="+url.QueryEscape(c.Search), nil,
		&o); err != nil {
		return err
	}
	if c.JSON {
		return printJSON(o)
	}
	err := c.printNodes(o)
	shown := o.Workers[:min(len(o.Workers), statusWorkers)]
	fmt.Printf("The busiest %d of %d Workers:\n", len(shown), o.WorkerCount)
	err = cmp.Or(err,
		printList(c.listing, shown,
			"WORKER\tACCOUNT\tHOME\tINSTANCES\tREQUESTS\tWARM\tERRORS\tERRORS IN AN HOUR", func(w apitypes.WorkerState) []any {
				return []any{strings.TrimPrefix(w.Namespace+"/"+w.Name, "/"), w.AccountName, w.Home,
					describeInstances(w.Instances, w.Frozen),
					w.Requests, percent(w.Requests-w.Waited, w.Requests), w.Errors, w.LastHour.Errors}
			}))
	err = cmp.Or(err, printBackground(shown))
	if len(o.Rooms) > 0 {
		fmt.Println()
		err = cmp.Or(err,
			printList(c.listing, o.Rooms, "ROOM\tWHERE\tSTATUS\tACTIVE\tLIMIT\tWAITING\t", func(r apitypes.RoomState) []any {
				if r.Status.Status == apitypes.UnknownStatus {
					return []any{r.Name, r.Where, r.Status.Status, "?", r.Limit, "?", r.About}
				}
				return []any{r.Name, r.Where, r.Status.Status, r.Active, r.Limit, r.Queued, r.About}
			}))
	}
	if o.Rings.Next != nil {
		fmt.Printf("\nA ring migration is at %v%%. See: hearth ring status\n", o.Rings.Percent)
	}
	return err
}

// printNodes prints nothing for a tenant, who gets none.
func (c *statusCommand) printNodes(o apitypes.Overview) error {
	if len(o.Nodes) == 0 {
		return nil
	}
	defer fmt.Println()
	for _, name := range o.Down {
		o.Nodes = append(o.Nodes, apitypes.Node{Info: peer.Info{Name: name}, State: "down"})
	}
	return printList(c.listing, o.Nodes, "NODE\tDATACENTER\tSTATE\tSHARE\tINSTANCES\tMEMORY\tBUDGET\tVERSION\tFROZEN\t",
		func(n apitypes.Node) []any {
			return []any{
				n.Name, n.Datacenter, n.State, fmt.Sprintf("%.0f%%", 100*n.Share), n.Counters["instances"],
				bytesize.Size(n.Counters["instance_memory_bytes"]), bytesize.Size(n.Memory), n.Version,
				n.Counters["instances_frozen"], n.Error,
			}
		})
}

type whyCommand struct {
	listing
	URL string `arg:"" help:"As a visitor would ask for it."`
}

func (c *whyCommand) Run(ctx context.Context, remote client.Client) error {
	var why apitypes.Why
	if err := remote.Call(ctx, http.MethodGet, "/hearth/v1/why?url="+url.QueryEscape(c.URL), nil, &why); err != nil {
		return err
	}
	if c.JSON {
		return printJSON(why)
	}
	rows := [][]string{{"room", cmp.Or(why.Room, "none")}, {"route", why.Route}}
	if why.Worker != "" {
		rows = append(rows, []string{"Worker", why.Worker.Name()})
	}
	for _, ring := range why.Rings {
		if ring.Chosen && len(ring.Ranking) > 0 {
			rows = append(rows,
				[]string{"home",
					fmt.Sprintf("%s, first in the ring's ranking in %s: %s", ring.Ranking[0], why.Datacenter,
						strings.Join(ring.Ranking, ", "))})
		}
	}
	if why.Worker != "" {
		rows = append(rows,
			[]string{"instances", describeInstances(why.Instances, why.Frozen)},
			[]string{"asleep", cmp.Or(strings.Join(why.Asleep, ", "), "nothing that it uses")},
			[]string{"warm", why.Reason})
	}
	return printTable(rows)
}

type doctorCommand struct {
	listing
	Local   bool         `help:"Check this machine as a node would use it, not the cluster. This is the default without the three variables."`
	Data    string       `type:"path" default:"${data}" placeholder:"DIR" help:"As for serve."`
	Store   string       `placeholder:"URL" help:"As for serve."`
	Workerd string       `placeholder:"PATH" help:"As for serve."`
	Sandbox sandbox.Mode `default:"auto" enum:"required,auto,off" help:"As for serve."`

	Policy     policy.Name   `default:"adaptive" enum:"local,home,adaptive" help:"As for serve."`
	FreezeDisk bytesize.Size `default:"8GiB" help:"As for serve."`
}

func (c *doctorCommand) Run(ctx context.Context) error {
	var byNode map[string][]apitypes.Finding
	if remote, err := connect(); err != nil || c.Local {
		byNode = map[string][]apitypes.Finding{
			"this machine": node.Examine(ctx, node.Config{
				Data:       c.Data,
				Store:      c.Store,
				Workerd:    c.Workerd,
				Sandbox:    c.Sandbox,
				Policy:     c.Policy,
				FreezeDisk: c.FreezeDisk,
			}, os.Stderr),
		}
	} else if err := remote.Call(ctx, http.MethodGet, "/hearth/v1/doctor", nil, &byNode); err != nil {
		return fmt.Errorf("%w\nTo check this machine alone, add --local", err)
	}
	type row struct {
		Node string `json:"node"`
		apitypes.Finding
	}
	var rows []row
	var failed error
	for _, name := range slices.Sorted(maps.Keys(byNode)) {
		for _, f := range byNode[name] {
			rows = append(rows, row{name, f})
			if f.Verdict == apitypes.Bad {
				failed = errors.New("a check failed")
			}
		}
	}
	return cmp.Or(printList(c.listing, rows, "NODE\tCHECK\t\t", func(r row) []any {
		return []any{r.Node, r.Check, r.Verdict, r.Detail}
	}), failed)
}

type drainCommand struct {
	Node string `arg:"" json:"-" help:"The node's name."`
	Undo bool   `json:"undo" help:"Put it back in service."`
}

func (c *drainCommand) Run(ctx context.Context, remote client.Client) error {
	began := time.Now()
	if err := remote.Call(ctx, http.MethodPut, "/hearth/v1/nodes/"+url.PathEscape(c.Node)+"/drain", c, nil); err != nil ||
		c.Undo {
		return err
	}
	fmt.Printf("%s gave up its Workers and objects in %v. It fails /healthz, and passes on the visitors that still come.\n",
		printable(c.Node), time.Since(began).Round(10*time.Millisecond))
	return nil
}

type versionCommand struct{}

func (versionCommand) Run() error {
	fmt.Printf("hearth %s\nworkerd %s\nstore format %d\n%s %s/%s\n", version.Hearth(), workerd.Version, catalog.Format,
		runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return nil
}
