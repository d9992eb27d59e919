package testbed

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/control/client"
)

// S3 is a SeaweedFS server with an empty bucket.
type S3 struct {
	*Process
	// URL is a store in the bucket, and Env what a client needs to reach it.
	URL string
	Env []string
}

// StartS3 starts SeaweedFS.
func StartS3(t T) *S3 {
	t.Helper()
	dir := WriteFiles(t, t.TempDir(), "s3.json",
		`{"identities":[{"name":"test","credentials":[{"accessKey":"test","secretKey":"test-secret"}],"actions":["Admin","Read","Write","List"]},
		{"name":"anonymous","actions":["Admin"]}]}`)
	args := []string{
		"server", "-s3", "-dir", dir, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-s3.config",
		filepath.Join(dir, "s3.json"),
		"-master.volumeSizeLimitMB", "256", "-volume.max", "32", "-master.raftHashicorp", "-master.electionTimeout", "1s",
		"-master.telemetry=false", "-s3.port.iceberg", "0", "-volume.minFreeSpace", "0",
	}
	var endpoint string
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{".port.grpc", ".port"} {
			endpoint = Address()
			_, port, _ := net.SplitHostPort(endpoint)
			args = append(args, "-"+part+flag, port)
		}
	}
	cmd := exec.Command("weed", args...)
	cmd.Dir = dir
	s := &S3{Process: Start(t, cmd), URL: "s3://hearth/cluster", Env: []string{
		"AWS_ENDPOINT_URL=http://" + endpoint, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test-secret",
		"AWS_EC2_METADATA_DISABLED=true",
	}}
	for _, path := range []string{"/hearth", "/hearth/ready"} {
		Eventually(t, "SeaweedFS takes "+path, func() bool {
			if s.Ended() {
				t.Fatalf("SeaweedFS ended")
			}
			req, _ := http.NewRequest(http.MethodPut, "http://"+endpoint+path,
				strings.NewReader(strings.TrimPrefix(path, "/hearth")))
			return Send(Visitor, req).Status == http.StatusOK
		})
	}
	return s
}

// On makes the cluster use the bucket. Call it before any node starts.
func (c *Cluster) On(s *S3) *Cluster {
	c.Store = s.URL
	c.Env = append(c.Env, s.Env...)
	return c
}

// StartNginx runs nginx with the given content of its http block, in which
// LISTEN stands for the address that it returns and DIR for a folder of its own.
func StartNginx(t T, config string) string {
	t.Helper()
	dir := t.TempDir()
	address := Address()
	user := ""
	if os.Geteuid() == 0 {
		user = "user root;"
	}
	WriteFiles(t, dir, "nginx.conf", strings.NewReplacer("LISTEN", address, "DIR", dir).Replace(user+`
		daemon off; pid DIR/pid; worker_processes auto; events { worker_connections 4096; }
		http {
			access_log off; keepalive_requests 100000000;
			client_body_temp_path DIR/1; proxy_temp_path DIR/2; fastcgi_temp_path DIR/3; uwsgi_temp_path DIR/4; scgi_temp_path DIR/5;
			`+config+`
		}`))
	p := Start(t, exec.Command("nginx", "-e", "stderr", "-p", dir, "-c", filepath.Join(dir, "nginx.conf")))
	Eventually(t, "nginx listens", func() bool { return p.Ended() || Listening(address) })
	if p.Ended() {
		t.Fatalf("nginx did not start")
	}
	return address
}

// Variables are those that point wrangler, Cloudflare's SDKs and Hearth's commands at an API.
func Variables(c client.Client) []string {
	return []string{"CLOUDFLARE_API_BASE_URL=" + c.BaseURL, "CLOUDFLARE_API_TOKEN=" + c.Token,
		"CLOUDFLARE_ACCOUNT_ID=" + c.Account, "CLOUDFLARE_BASE_URL=" + c.BaseURL}
}

// Command is a program that runs to its end, any number of times.
type Command struct {
	T     T
	Dir   string
	Stdin string
	Env   []string
	start []string
}

// briefNode runs a program that ends within seconds. Optimizing its code and collecting its garbage would take a third of its CPU.
var briefNode = []string{"node", "--no-warnings", "--no-opt", "--no-maglev", "--min-semi-space-size=64", "--initial-old-space-size=512"}

// Wrangler is stock wrangler in a project's folder. Besides those variables
// it gets only what keeps it off the network and out of the user's home.
func Wrangler(t T, c client.Client, project string) Command {
	t.Helper()
	path := Root("node_modules", "wrangler", "wrangler-dist", "cli.js")
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("wrangler is not installed. scripts/test installs what the tests need")
	}
	return Command{T: t, Dir: project, start: slices.Concat(briefNode, []string{path}), Env: append(Variables(c),
		"PATH="+os.Getenv("PATH"), "HOME="+t.TempDir(), "CI=true", "NO_COLOR=1",
		"NODE_COMPILE_CACHE="+Root(".tools", "node-cache"),
		"WRANGLER_SEND_METRICS=false", "WRANGLER_SEND_ERROR_REPORTS=false", "WRANGLER_HIDE_BANNER=true",
		"CLOUDFLARE_CF_FETCH_ENABLED=false",
	)}
}

// CLI is the hearth command, pointed at an API.
func CLI(t T, c client.Client) Command {
	t.Helper()
	return Command{T: t, start: []string{Hearth(t)}, Env: slices.Concat(os.Environ(), Variables(c))}
}

// Using runs another build of the program.
func (c Command) Using(program string) Command {
	c.start = []string{program}
	return c
}

// With gives the command its standard input.
func (c Command) With(stdin string) Command {
	c.Stdin = stdin
	return c
}

// Cmd is the command with these arguments, not yet started.
func (c Command) Cmd(args ...string) *exec.Cmd {
	cmd := exec.Command(c.start[0], slices.Concat(c.start[1:], args)...)
	cmd.Dir = c.Dir
	cmd.Env = c.Env
	cmd.Stdin = strings.NewReader(c.Stdin)
	return cmd
}

// Run returns the standard output, and ends the test if the command fails.
func (c Command) Run(args ...string) string {
	c.T.Helper()
	var complaints strings.Builder
	cmd := c.Cmd(args...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		c.T.Fatalf("%v: %v\n%s%s", args, err, out, complaints.String())
	}
	return string(out)
}

// Fail returns all output, and ends the test if the command succeeds.
func (c Command) Fail(args ...string) string {
	c.T.Helper()
	out, err := c.Cmd(args...).CombinedOutput()
	if err == nil {
		c.T.Fatalf("%v succeeded:\n%s", args, out)
	}
	return string(out)
}

// Contains ends the test unless the text has every part.
func Contains(t T, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(text), part) {
			t.Fatalf("%q is missing from:\n%v", part, text)
		}
	}
}

// InApp runs a program that the packages of e2e/testdata/apps installed, in one app's folder.
func InApp(t T, n *Node, app string) Command {
	t.Helper()
	c := Wrangler(t, n.API, Root("e2e", "testdata", "apps", app))
	c.start = []string{"npx", "--no-install"}
	c.Env = append(c.Env, "NEXT_TELEMETRY_DISABLED=1", "ASTRO_TELEMETRY_DISABLED=1", "DO_NOT_TRACK=1",
		"npm_config_update_notifier=false", "NODE_EXTRA_CA_CERTS="+filepath.Join(n.Data, "ca.pem"))
	return c
}

// UseEnv gives this process the variables, such as those that a client needs to reach a server.
func UseEnv(t interface{ Setenv(name, value string) }, variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}
