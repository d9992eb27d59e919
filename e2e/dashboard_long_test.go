//go:build long

package e2e

import (
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestTheDashboardWithTenThousandWorkers(t *testing.T) {
	c := testbed.NewCluster(t)
	c.Populate(says(""), 10_000)
	n := c.Grow(1).Nodes[0]
	n.Expect("w9999.example.com", "")
	d := newDashboard(t, "http://"+n.APIListen)
	d.open("/")
	d.signIn(n.API.Token)
	d.look("many-workers", "/", "1 to 100 of 10,000", "w9999")
	d.look("many-search", "/?search=w12&page=2", "101 to 111 of 111")
	d.look("many-usage", "/accounts/"+n.API.Account+"/usage", "10,000, with no bound")
	d.look("many-nodes", "/nodes", "serving")
}
