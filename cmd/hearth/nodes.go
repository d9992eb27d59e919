package main

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

type nodeCommand struct {
	List   nodeList   `cmd:"" help:"List the live nodes, and with --json what each has warm or frozen."`
	Weight nodeWeight `cmd:"" help:"Change a node's share of homes until it restarts. Workers are warmed where they go first."`
}

type nodeList struct{ listing }

func (c *nodeList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, "/hearth/v1/nodes", c.listing,
		"NAME\tDATACENTER\tWEIGHT\tVISITORS\tWARM\tMEMORY\tBUDGET\tFROZEN\t", func(n apitypes.Node) []any {
			frozen := int(n.Counters["instances_frozen"])
			return []any{
				n.Name, n.Datacenter, n.Weight, n.Visitors, max(len(n.Workers)-frozen, 0),
				bytesize.Size(n.Counters["instance_memory_bytes"]), bytesize.Size(n.Memory), frozen, n.Error,
			}
		})
}

type nodeWeight struct {
	Node   string `arg:"" json:"-" help:"The node's name."`
	Weight int    `arg:"" json:"weight" help:"0 moves every Worker away."`
}

func (c *nodeWeight) Run(ctx context.Context, remote client.Client) error {
	return remote.Call(ctx, http.MethodPut, "/hearth/v1/nodes/"+url.PathEscape(c.Node)+"/weight", c, nil)
}
