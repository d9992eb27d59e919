package testbed

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/node"
)

// Date is the compatibility date of the Workers that tests deploy.
const Date = "2026-12-01"

// Key is the cluster key of every Cluster.
const Key = "a-key-for-tests-only"

// Cluster is nodes that share a store.
type Cluster struct {
	T     T
	Dir   string
	Store string
	// Env and Flags are for every node that starts from now on.
	Env, Flags []string
	Nodes      []*Node
}

// NewCluster returns a cluster with no nodes yet, on a directory.
func NewCluster(t T, flags ...string) *Cluster {
	dir := t.TempDir()
	return &Cluster{
		T:     t,
		Dir:   dir,
		Store: filepath.Join(dir, "store"),
		Flags: flags,
		Env:   []string{"HEARTH_CLUSTER_KEY=" + Key},
	}
}

// Grow starts more nodes, named n1, n2 and so on.
func (c *Cluster) Grow(count int, flags ...string) *Cluster {
	c.T.Helper()
	for range count {
		c.Add(flags...).Start()
	}
	return c
}

// Node is one `hearth serve`.
type Node struct {
	*Process
	// API is a client with the operator's token.
	API                          client.Client
	Name, Data                   string
	Listen, TLSListen, APIListen string
	Flags, Env                   []string
	// Wrap is a command that ends by running its arguments, the node's own.
	Wrap []string
	// ListenEverywhere is for a node that may lack the host of its addresses.
	ListenEverywhere bool
	// Program is a hearth to run in place of the fresh build.
	Program string
	cluster *Cluster
}

// Add returns a node that has not started.
func (c *Cluster) Add(flags ...string) *Node {
	name := fmt.Sprint("n", len(c.Nodes)+1)
	n := &Node{
		Name:      name,
		Data:      filepath.Join(c.Dir, name),
		Listen:    Address(),
		TLSListen: Address(),
		APIListen: Address(),
		Flags:     flags,
		cluster:   c,
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Store is that of the node's cluster.
func (n *Node) Store() string { return n.cluster.Store }

// Launch starts the node's process, and does not wait for it.
func (n *Node) Launch() {
	c := n.cluster
	c.T.Helper()
	bound := func(address string) string { return address }
	if n.ListenEverywhere {
		bound = everywhere
	}
	args := slices.Concat(n.Wrap, []string{
		cmp.Or(n.Program, Hearth(c.T)), "serve", "--name", n.Name, "--data", n.Data, "--store", c.Store,
		"--listen", bound(n.Listen), "--tls-listen", bound(n.TLSListen), "--api-listen", bound(n.APIListen),
	}, c.Flags, n.Flags)
	cmd := exec.Command(args[0], args[1:]...)
	// Nothing answers DNS at the visitors' address, so a proof of ownership is never sought beyond this machine.
	defaults := []string{"HEARTH_DEBUG_HEADERS=true", "HEARTH_SPARES=1", "HEARTH_DNS_RESOLVER=" + n.Listen}
	cmd.Env = slices.Concat(os.Environ(), defaults, c.Env, n.Env)
	n.Process = Start(c.T, cmd)
}

// Start starts the node, or starts it again, and waits until it is healthy.
func (n *Node) Start() *Node {
	t := n.cluster.T
	t.Helper()
	n.Launch()
	Eventually(t, n.Name+" is healthy", func() bool { return n.Ended() || n.Healthy() })
	if n.Ended() {
		t.Fatalf("%s did not start:\n%s", n.Name, n.Output())
	}
	access, err := node.ReadAccess(n.Data)
	Must(t, err)
	n.API = client.Client{BaseURL: access.BaseURL, Token: access.Token, Account: access.Account}
	if n.ListenEverywhere {
		n.API.BaseURL = "http://" + n.APIListen + apitypes.Prefix
	}
	return n
}

func (n *Node) ask(path string) Reply {
	req, _ := http.NewRequest(http.MethodGet, "http://"+n.APIListen+path, nil)
	return Send(&http.Client{Timeout: 5 * time.Second}, req)
}

// Healthy asks /healthz.
func (n *Node) Healthy() bool { return n.ask("/healthz").Status == http.StatusOK }

// Metrics is the text of /metrics.
func (n *Node) Metrics() string { return n.ask("/metrics").Body }

// Stop sends SIGTERM, and waits for a clean exit.
func (n *Node) Stop() {
	n.cluster.T.Helper()
	n.Signal(syscall.SIGTERM)
	if n.Wait() != 0 {
		n.cluster.T.Fatalf("%s did not stop cleanly", n.Name)
	}
}

// Trust returns TLS settings that trust the cluster's own CA.
func (n *Node) Trust(serverName string) *tls.Config {
	n.cluster.T.Helper()
	pem, err := os.ReadFile(filepath.Join(n.Data, "ca.pem"))
	Must(n.cluster.T, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{RootCAs: roots, ServerName: serverName}
}

// Live returns a node that runs.
func (c *Cluster) Live() *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Process != nil && !n.Ended() })]
}

// Named returns the node of that name.
func (c *Cluster) Named(name string) *Node {
	c.T.Helper()
	i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		c.T.Fatalf("there is no node %q", name)
	}
	return c.Nodes[i]
}

// Others returns every node but one.
func (c *Cluster) Others(n *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(other *Node) bool { return other == n })
}

// Deploy deploys one module, with pairs of further metadata.
func (c *Cluster) Deploy(name, code string, pairs ...any) {
	c.T.Helper()
	Must(c.T, c.Live().API.Deploy(context.Background(), name, Metadata(pairs...), Module(code)))
}

// Metadata is that of an upload, from pairs of a name and a value.
func Metadata(pairs ...any) map[string]any {
	metadata := map[string]any{"compatibility_date": Date}
	for i := 0; i < len(pairs); i += 2 {
		metadata[pairs[i].(string)] = pairs[i+1]
	}
	return metadata
}

// Module is a main module.
func Module(code string) client.File {
	return client.File{Name: "index.js", Type: client.ESModule, Data: []byte(code)}
}

// Describe returns the live nodes as the API has them.
func (c *Cluster) Describe() []apitypes.Node {
	c.T.Helper()
	nodes, err := c.Live().API.Nodes(context.Background())
	Must(c.T, err)
	return nodes
}

// Sum adds up a counter over the live nodes. A name that ends in a dot covers all its labels.
func (c *Cluster) Sum(counter string) (sum float64) {
	c.T.Helper()
	found := false
	for _, n := range c.Describe() {
		for name, value := range n.Counters {
			if name == counter || strings.HasSuffix(counter, ".") && strings.HasPrefix(name, counter) {
				sum = sum + value
				found = true
			}
		}
	}
	if !found {
		c.T.Fatalf("no node has the counter %q", counter)
	}
	return sum
}

// Storage stands for all storage Workers, where a Worker's name is asked for.
const Storage = "storage*"

// NameOf is a Worker's name, with one for all storage Workers.
func NameOf(worker catalog.WorkerKey) string {
	if worker.IsStorage() {
		return Storage
	}
	return worker.Name()
}

// PIDs returns the processes of a Worker's instances, by node.
func (c *Cluster) PIDs(worker string) map[string][]int { return c.processes(worker, false) }

// HostPIDs returns those of its hosts that are awake.
func (c *Cluster) HostPIDs(worker string) map[string][]int { return c.processes(worker, true) }

func (c *Cluster) processes(worker string, hosts bool) map[string][]int {
	c.T.Helper()
	pids := map[string][]int{}
	for _, n := range c.Describe() {
		for _, r := range n.Workers {
			if isParked := r.Host && r.Frozen > 0; r.Host == hosts && !isParked && (r.Worker.Name() == worker || NameOf(r.Worker) == worker) {
				pids[n.Name] = append(pids[n.Name], r.PIDs...)
			}
		}
	}
	return pids
}

// Instances counts a Worker's instances.
func (c *Cluster) Instances(worker string) int { return countAll(c.PIDs(worker)) }

// Hosts counts its hosts.
func (c *Cluster) Hosts(worker string) int { return countAll(c.HostPIDs(worker)) }

func countAll(byNode map[string][]int) (count int) {
	for _, pids := range byNode {
		count += len(pids)
	}
	return count
}

// Visitor passes responses on as they are.
var Visitor = &http.Client{
	Transport: &http.Transport{
		DisableCompression:    true,
		MaxIdleConnsPerHost:   256,
		ExpectContinueTimeout: time.Minute,
	},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       2 * time.Minute,
}

// Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	Err    error
}

// ServedBy is the node that ran the Worker.
func (r Reply) ServedBy() string { return r.Header.Get("Hearth-Served-By") }

// Warmth is warm, prewarmed or cold.
func (r Reply) Warmth() string { return r.Header.Get("Hearth-Start") }

func (r Reply) String() string { return fmt.Sprintf("%d %.300q (%v)", r.Status, r.Body, r.Err) }

// Request makes a request to the node for a URL without its scheme, with pairs of headers.
// A host with no dot is a Worker's name.
func (n *Node) Request(method, url string, body io.Reader, headers ...string) *http.Request {
	host, path, _ := strings.Cut(url, "/")
	req, err := http.NewRequest(method, "http://"+n.Listen+"/"+path, body)
	if err != nil {
		panic(err)
	}
	req.Host = host
	if !strings.Contains(host, ".") {
		req.Host += ".localhost"
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	return req
}

// Send reads the whole response to a request.
func Send(visitor *http.Client, req *http.Request) Reply {
	resp, err := visitor.Do(req)
	if err != nil {
		return Reply{Err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return Reply{resp.StatusCode, resp.Header, string(body), err}
}

// Do sends a Request.
func (n *Node) Do(method, url string, body io.Reader, headers ...string) Reply {
	return Send(Visitor, n.Request(method, url, body, headers...))
}

// Get sends a GET.
func (n *Node) Get(url string, headers ...string) Reply {
	return n.Do(http.MethodGet, url, nil, headers...)
}

// Expect sends a GET, and ends the test unless it gets 200 and this body.
func (n *Node) Expect(url, body string, headers ...string) Reply {
	n.cluster.T.Helper()
	reply := n.Get(url, headers...)
	if reply.Status != http.StatusOK || reply.Body != body || reply.Err != nil {
		n.cluster.T.Fatalf("%s through %s: got %v, want %q", url, n.Name, reply, body)
	}
	return reply
}

// Frozen counts a Worker's instances that are.
func (c *Cluster) Frozen(worker string) int { return c.countFrozen(worker, false) }

// Parked counts its hosts that are.
func (c *Cluster) Parked(worker string) int { return c.countFrozen(worker, true) }

func (c *Cluster) countFrozen(worker string, hosts bool) (count int) {
	c.T.Helper()
	for _, n := range c.Describe() {
		for _, r := range n.Workers {
			if r.Host == hosts && r.Worker.Name() == worker {
				count += r.Frozen
			}
		}
	}
	return count
}

// AwaitFrozen waits until a Worker has a frozen process.
func (c *Cluster) AwaitFrozen(worker string) {
	c.T.Helper()
	Eventually(c.T, worker+" is frozen", func() bool { return c.Frozen(worker) > 0 })
}

// Images returns paths by which the images of the node's frozen instances can be opened. They have no names of their own.
func (n *Node) Images() (paths []string) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.PID()))
	for _, path := range descriptors {
		if file, _ := os.Readlink(path); strings.HasPrefix(filepath.Base(file), "image") {
			paths = append(paths, path)
		}
	}
	return paths
}
