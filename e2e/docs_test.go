package e2e

import (
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// blocks returns a page's shell commands. Those that need root or Docker are marked "console", and are not run.
func blocks(t *testing.T, page string) (all []string) {
	text, err := os.ReadFile(testbed.Root(page))
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		all = append(all, block[1])
	}
	return all
}

// follow runs commands as a reader would, but on free ports, and with the wrangler that the tests have.
func follow(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	ports := map[string]string{}
	script = regexp.MustCompile(`\b87\d\d\b`).ReplaceAllStringFunc(`
		set -euo pipefail
		export HEARTH_LISTEN=127.0.0.1:8787 HEARTH_API_LISTEN=127.0.0.1:8788 HEARTH_ACME_DIRECTORY=https://127.0.0.1:8799/
		npx() { test "$1" = wrangler; $WRANGLER "${@:2}"; }
		trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT
	`+script, func(port string) string {
		if ports[port] == "" {
			_, ports[port], _ = net.SplitHostPort(testbed.Address())
		}
		return ports[port]
	})
	wrangler := testbed.Wrangler(t, testbed.NewCluster(t).Add().API, dir)
	bash := exec.Command("bash", "-c", script)
	bash.Dir = dir
	bash.Env = slices.Concat(
		slices.DeleteFunc(wrangler.Env, func(variable string) bool { return strings.HasSuffix(variable, "=") }),
		[]string{"WRANGLER=" + strings.Join(wrangler.Cmd().Args, " ")}, env)
	shell := testbed.Start(t, bash)
	equal(t, "exit code", shell.Wait(), 0)
	return shell.Output()
}

const (
	waitForNode = "curl -fs --retry 600 --retry-delay 1 --retry-all-errors http://127.0.0.1:8788/healthz\n"
	withANode   = "hearth serve --datacenter ams --access-log ash.log &\n" + waitForNode + `eval "$(hearth env)"` + "\n"
	visitMoved  = `echo "$(curl -s http://app.localhost:8797/ && curl -sL http://site.localhost:8797/{,api/ann,earlier,missing} -w '|')"`
	withAWorker = withANode + "npx wrangler deploy\ncurl -f http://hello.localhost:8787/\n"
)

var (
	//go:embed testdata/docs/with-data.sh
	withData string
	//go:embed testdata/docs/with-two-clusters.sh
	withTwoClusters string
)

func TestTheDocsCommands(t *testing.T) {
	t.Parallel()
	// A page may count on what comes before it, and should then lead to some output.
	pages := map[string]struct{ before, after, shows string }{
		"getting-started.md": {shows: "Visit number 3"},
		"deploying.md":       {before: withANode, after: "curl -f http://hello.localhost:8787/", shows: "a Worker's answer"},
		"cluster.md":         {after: waitForNode + `eval "$(hearth env)"; hearth doctor`, shows: "conditional writes"},
		"tenants.md":         {before: withANode, shows: "DELETE /hearth/v1/tokens"},
		"hostnames.md":       {before: withAWorker, shows: `"status":"pending"`},
		"watching.md":        {before: withAWorker, shows: "its home has an instance"},
		"bindings.md":        {before: withANode + "sed -i s/hello/ai/ wrangler.json\n", shows: "ENTRYPOINT"},
		"cache.md":           {before: withANode, shows: `"success":true`},
		"rings.md":           {before: withANode + `hearth zone add example.com --origin http://app.internal:8080` + "\n", shows: "ketama-compact"},
		"waiting-room.md":    {before: withANode, shows: "not_queueing"},
		"state.md":           {before: "export HEARTH_STORE=./store\n" + withANode + "kill %1; wait\n", shows: "No damage"},
		"backups.md":         {before: withData, after: "npx wrangler d1 execute copy --remote --command 'SELECT * FROM t'", shows: "a row"},
		"logs.md":            {before: withAWorker, shows: "30 days of logs"},
		"r2.md":              {before: withANode, shows: "a file"},
		"moving.md":          {before: withTwoClusters, after: visitMoved, shows: `["a row",[0,255],{"n":1},"a file","é","sealed"]a page|hello ann|a page|no such page`},
		"sizing.md":          {before: withAWorker + "sleep 1; cp ash.log birch.log\n", shows: "cold starts"},
	}
	cache, err := os.UserCacheDir()
	must(t, err)
	files, _ := filepath.Glob(testbed.Root("docs", "*.md"))
	for _, file := range files {
		name := filepath.Base(file)
		commands := strings.Join(blocks(t, "docs/"+name), "")
		// TestInstalling has the first, and the second takes minutes.
		if commands == "" || name == "installing.md" || name == "sizing.md" && !long {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			page, known := pages[name]
			equal(t, "the page is listed here", known, true)
			env := []string{"PATH=" + filepath.Dir(testbed.Hearth(t)) + ":" + os.Getenv("PATH"), "XDG_CACHE_HOME=" + cache}
			own := []string{"http://app.internal:8080", startSite(t).URL}
			if name == "cluster.md" {
				s3 := testbed.StartS3(t)
				env = append(append(env, s3.Env...), "HEARTH_CLUSTER_KEY="+testbed.Key, "DATABASE_URL="+testbed.NewPostgres(t).Start().URL())
				own = append(own, "s3://bucket/prefix", s3.URL, "10.0.0.1:7946", "127.0.0.1:0", " :80 ", " 127.0.0.1:8787 ", " :443 ", " 127.0.0.1:8743 ")
			}
			dir := testbed.WriteFiles(t, t.TempDir(),
				"upstream.conf", "upstream app { server 10.0.0.1:80; server 10.0.0.2:80; }", "keys.txt", "/a\n", "servers.csv", "a,1\nb,2\n", "more-servers.csv", "a,1\nb,2\nc,1\n")
			if name != "getting-started.md" {
				testbed.WriteFiles(t, dir, "index.js", says("a Worker's answer"), "wrangler.json", fmt.Sprintf(`{"name": "hello", "main": "index.js", "compatibility_date": %q}`, testbed.Date))
			}
			contains(t, follow(t, dir, strings.NewReplacer(own...).Replace(page.before+commands+page.after), env...), page.shows)
		})
	}
}

func TestTheWorkerdPageNamesTestsThatExist(t *testing.T) {
	page, err := os.ReadFile(testbed.Root("docs", "contributing", "workerd.md"))
	must(t, err)
	expectTestsExist(t, string(page))
}

// expectTestsExist fails unless the text names tests, and all of them are in this folder.
func expectTestsExist(t *testing.T, text string) {
	t.Helper()
	files, err := filepath.Glob("*_test.go")
	must(t, err)
	var source []byte
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		source = append(source, text...)
	}
	names := regexp.MustCompile(`Test\w+`).FindAllString(strings.ReplaceAll(text, "Tests ", ""), -1)
	equal(t, "it names tests", len(names) > 0, true)
	for _, name := range names {
		equal(t, name+" exists", strings.Contains(string(source), "func "+name+"("), true)
	}
}
