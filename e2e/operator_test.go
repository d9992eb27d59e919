package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/telemetry/accesslog"
)

func TestTheOperatorsCommands(t *testing.T) {
	t.Parallel()
	c, cli := startShop(t, 3)
	cli.Run("room", "create", "sale", "shop.localhost/sale", "--total-active-users", "5", "--description", "\x1b[2J<b>loud</b>")
	contains(t, cli.Run("why", "shop.localhost/sale"), "sale", "its name below localhost", "yes: its home has an instance")
	home := homeOf(c, "shop")
	contains(t, cli.Run("why", "https://SHOP.localhost:8443/"), home.Name+", first in the ring's ranking", "yes: its home has an instance")
	contains(t, cli.Fail("why", "nowhere.test"), "no Worker and no origin")
	status := cli.Run("status")
	contains(t, status, "serving", "33%", "1 on "+home.Name, `"\x1b[2J<b>loud</b>"`)
	equal(t, "the terminal is steered", strings.Contains(status, "\x1b"), false)
	contains(t, cli.Run("version"), "workerd "+workerd.Version, "store format 3")

	deployCounters(c, "counters", true)
	traffic := startTraffic(t, 2, func(turn int) testbed.Reply {
		return post(c.Nodes[turn%3], []string{"shop", "counters/a/add/1"}[turn%2])
	})
	traffic.flow(t, 20)
	cli.Run("node", "weight", home.Name, "2")
	cli.Run("drain", home.Name)
	equal(t, "a drained node is healthy", home.Healthy(), false)
	contains(t, cli.Run("status"), "out of service")
	equal(t, "it serves", home.Get("shop").ServedBy() == home.Name, false)
	cli.Run("drain", "--undo", home.Name)
	equal(t, "it is healthy again", home.Healthy(), true)
	contains(t, cli.Run("status"), "50%")
	traffic.expectNoFailure(t)
	contains(t, cli.Fail("drain", "absent"), "absent")

	findings := cli.Run("doctor")
	contains(t, findings, "workerd", "store", "conditional writes", "clocks", "reaches all 3 nodes", "seccomp")
	equal(t, "a finding is bad", strings.Contains(findings, apitypes.Bad), false)
	must(t, os.Rename(c.Store, c.Store+".away"))
	contains(t, cli.Fail("doctor"), apitypes.Bad)
	must(t, os.Rename(c.Store+".away", c.Store))
	contains(t, testbed.CLI(t, client.Client{}).Fail("doctor", "--data", t.TempDir(), "--workerd", "/bin/true"), "this machine", "is not workerd")
}

func TestCompletionInBash(t *testing.T) {
	for line, want := range map[string]string{"hearth d": "demo doctor drain deleted", "hearth token r": "revoke", "hearth serve --sandb": "--sandbox", "hearth serve --sandbox r": "required"} {
		bash := exec.Command("bash", "-c", `source <(hearth completion bash); COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _hearth; echo -n "${COMPREPLY[*]}"`, "bash")
		bash.Args = append(bash.Args, strings.Fields(line)...)
		bash.Env = []string{"PATH=" + filepath.Dir(testbed.Hearth(t))}
		out, err := bash.Output()
		must(t, err)
		equal(t, line, string(out), want)
	}
}

func TestATraceCrossesNodes(t *testing.T) {
	t.Parallel()
	type span struct{ TraceID, SpanID, ParentSpanID, Name string }
	var mu sync.Mutex
	spans := map[string]span{}
	nodes := map[string]string{}
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var batch struct {
			ResourceSpans []struct {
				Resource   json.RawMessage
				ScopeSpans []struct{ Spans []span }
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if json.NewDecoder(r.Body).Decode(&batch) == nil && r.URL.Path == "/v1/traces" {
			for _, s := range batch.ResourceSpans[0].ScopeSpans[0].Spans {
				spans[s.Name] = s
				nodes[s.Name] = regexp.MustCompile(`"(n\d)"`).FindStringSubmatch(string(batch.ResourceSpans[0].Resource))[1]
			}
		}
	}))
	defer collector.Close()
	c := testbed.NewCluster(t, "--otlp-endpoint", collector.URL, "--drain-delay", "0s")
	log := filepath.Join(t.TempDir(), "access.log")
	entry := c.Add("--weight", "0", "--access-log", log).Start()
	c.Grow(2)
	from := homedAt(c, c.Nodes[1], "", "from")
	to := homedAt(c, c.Nodes[2], "", "to")
	c.Deploy(to, says("reached"))
	c.Deploy(from, `export default { fetch: (_, env) => env.TO.fetch("http://to/") }`, "bindings", bindings(serviceBinding("TO", to)))
	const trace, parent = "0123456789abcdef0123456789abcdef", "1122334455667788"
	entry.Expect(from+"/page?secret=1", "reached", "Traceparent", "00-"+trace+"-"+parent+"-01")
	for _, n := range c.Nodes {
		n.Signal(syscall.SIGTERM)
		n.Wait()
	}
	above := parent
	for i, name := range []string{"GET", "Worker " + from, "Worker " + to} {
		equal(t, name, spans[name], span{trace, spans[name].SpanID, above, name})
		equal(t, "its node", nodes[name], c.Nodes[i].Name)
		above = spans[name].SpanID
	}
	text, err := os.ReadFile(log)
	must(t, err)
	line := decode[accesslog.Entry](t, string(text))
	equal(t, "the access log", line.Path+" "+line.ServedBy, "/page n2")
}

// The packaged dashboard and rules may only ask for what a node exports.
func TestMonitoringUsesRealMetrics(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	c.Deploy("broken", `export default { fetch() { throw new Error("broken") } }`)
	c.Nodes[0].Get("broken")
	metrics := c.Nodes[0].Metrics()
	contains(t, metrics, `hearth_responses_total{class="5xx"} 1`, `hearth_responses_total{class="2xx"} 0`)
	for _, name := range []string{"grafana.json", "alerts.yml"} {
		text, err := os.ReadFile(testbed.Root("packaging", name))
		must(t, err)
		used := regexp.MustCompile(`\b(hearth|process)_[a-z_]+`).FindAllString(string(text), -1)
		equal(t, name+" uses metrics", len(used) > 5, true)
		for _, metric := range used {
			equal(t, metric+" is exported", regexp.MustCompile(`(?m)^`+metric+`[ {]`).MatchString(metrics), true)
		}
	}
}
