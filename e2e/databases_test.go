package e2e

import (
	"bufio"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/shop.sql
var shopSQL string

// shopContent shows all of that database, in a form that is the same wherever it runs.
const shopContent = `
	SELECT type, name FROM sqlite_schema ORDER BY name;
	SELECT "select", typeof(value), hex(value) FROM "odd ""name";
	SELECT * FROM customers; SELECT * FROM orders; SELECT * FROM history; SELECT * FROM totals; SELECT * FROM sqlite_sequence;
	SELECT rowid, title FROM notes('run OR 茶'); SELECT rowid FROM emails('bo');
	PRAGMA integrity_check; PRAGMA foreign_key_check;`

// sqlite gives a script to SQLite's own shell, on an empty database.
func sqlite(t *testing.T, script string) string {
	t.Helper()
	shell := exec.Command("sqlite3", "-bail")
	shell.Stdin = strings.NewReader(script)
	said, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("sqlite3: %v: %.500s", err, said)
	}
	return string(said)
}

// database is a D1 database, used by the calls that wrangler makes.
type database struct {
	t    *testing.T
	api  client.Client
	path string
}

func databaseNamed(t *testing.T, api client.Client, name string) database {
	return database{t: t, api: api, path: "/accounts/{account}/d1/database/" + name}
}

func newDatabase(t *testing.T, c *testbed.Cluster, name string) database {
	return databaseNamed(t, c.Live().API, create(c, "d1/database", object{"name": name}))
}

func (d database) query(sql string) (string, error) {
	var results []struct{ Results struct{ Rows [][]any } }
	if err := d.api.Call(d.t.Context(), http.MethodPost, d.path+"/raw", object{"sql": sql}, &results); err != nil {
		return "", err
	}
	return fmt.Sprint(results[len(results)-1].Results.Rows), nil
}

func (d database) expect(sql, rows string) {
	d.t.Helper()
	got, err := d.query(sql)
	must(d.t, err)
	equal(d.t, sql, got, rows)
}

type sqlJob struct {
	Status, Error, Filename string
	UploadURL               string `json:"upload_url"`
	Bookmark                string `json:"at_bookmark"`
	Result                  struct {
		URL string `json:"signed_url"`
	}
}

func (d database) job(action string, body object) (job sqlJob) {
	d.t.Helper()
	must(d.t, d.api.Call(d.t.Context(), http.MethodPost, d.path+"/"+action, body, &job))
	return job
}

func (d database) load(file io.Reader) error {
	d.t.Helper()
	job := d.job("import", object{"action": "init"})
	upload, err := http.NewRequest(http.MethodPut, job.UploadURL, file)
	must(d.t, err)
	contains(d.t, testbed.Send(http.DefaultClient, upload), "200 ")
	job = d.job("import", object{"action": "ingest", "filename": job.Filename})
	for job.Status == "active" {
		job = d.job("import", object{"action": "poll", "current_bookmark": job.Bookmark})
	}
	if job.Status != "complete" {
		return errors.New(job.Error)
	}
	return nil
}

func (d database) dumpTo(file io.Writer) {
	d.t.Helper()
	job := d.job("export", object{"output_format": "polling"})
	equal(d.t, "the export's error", job.Error, "")
	response, err := http.Get(job.Result.URL)
	must(d.t, err)
	defer response.Body.Close()
	equal(d.t, "the download's status", response.StatusCode, http.StatusOK)
	_, err = io.Copy(file, response.Body)
	must(d.t, err)
}

func (d database) dump() string {
	d.t.Helper()
	var text strings.Builder
	d.dumpTo(&text)
	return text.String()
}

func TestDumpsGoInAndOutWhole(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	want := sqlite(t, shopSQL+shopContent)
	contains(t, want, "7|Running", "9007199254740993", "large; order", "orders|3", "ok")

	fromShell := newDatabase(t, c, "from-shell")
	must(t, fromShell.load(strings.NewReader(sqlite(t, shopSQL+".dump\n"))))
	exported := fromShell.dump()
	equal(t, "SQLite's dump, by way of Hearth", sqlite(t, exported+shopContent), want)

	fromExport := newDatabase(t, c, "from-export")
	must(t, fromExport.load(strings.NewReader(exported)))
	equal(t, "the export of an export", fromExport.dump(), exported)
	fromExport.expect("SELECT title FROM notes('run')", "[[Running]]")
	fromExport.expect("INSERT INTO orders (customer, cents) VALUES ('ann@example.com', 1) RETURNING id", "[[4]]")
	fromExport.expect("DELETE FROM customers WHERE id = 1; SELECT count(*) FROM orders", "[[1]]")

	// Cloudflare's has each table's rows straight after the table.
	fromCloudflare := newDatabase(t, c, "from-cloudflare")
	const childFirst = `PRAGMA defer_foreign_keys=TRUE;
		CREATE TABLE child (parent REFERENCES parent (id), note);
		INSERT INTO "child" ("parent","note") VALUES(%d,replace('a\nb','\n',char(10)));
		CREATE TABLE parent (id INTEGER PRIMARY KEY AUTOINCREMENT);
		INSERT INTO "parent" ("id") VALUES(1);
		DELETE FROM sqlite_sequence;
		INSERT INTO "sqlite_sequence" ("name","seq") VALUES('parent',1);`
	contains(t, fromCloudflare.load(strings.NewReader(fmt.Sprintf(childFirst, 2))), "FOREIGN KEY", "child")
	must(t, fromCloudflare.load(strings.NewReader(fmt.Sprintf(childFirst, 1))))
	fromCloudflare.expect("SELECT * FROM child", "[[1 a\nb]]")
	contains(t, fromCloudflare.load(strings.NewReader("DELETE FROM child;\n\nINSERT INTO absent VALUES (1);")), "line 3", "no such table: absent")
	fromCloudflare.expect("SELECT count(*) FROM child", "[[1]]")
	contains(t, fromCloudflare.load(strings.NewReader("PRAGMA foreign_keys=OFF; PRAGMA foreign_keys=ON; DELETE FROM parent;")), "FOREIGN KEY")

	fromExport.expect("DELETE FROM history WHERE rowid = 1", "[]")
	contains(t, fromExport.dump(), `INSERT INTO "history" (rowid,"line") VALUES(2,`)
}

//go:embed testdata/virtual.sql
var virtualSQL string

func TestEveryKindOfVirtualTableIsImported(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	const content = `
		SELECT type, name FROM sqlite_schema WHERE name NOT LIKE 'sqlite_stat%' ORDER BY name;
		SELECT rowid, *, rank FROM notes('run OR wa*'); SELECT * FROM a_vocabulary; SELECT rowid FROM posts('tea');
		SELECT * FROM places ORDER BY id; SELECT * FROM spans ORDER BY id; SELECT rtreecheck('places');`
	want := sqlite(t, virtualSQL+content)
	contains(t, want, "7|Running", "place 3000")
	file := filepath.Join(t.TempDir(), "source.db")
	byShell := sqlite(t, ".open "+file+"\n"+virtualSQL+".dump\n")
	byPython, err := exec.Command("python3", "-c", `import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).iterdump(), sep="\n")`, file).Output()
	must(t, err)
	// From 3.11.8 on, Python makes a virtual table as the shell does.
	asShell := regexp.MustCompile(`(?m)^CREATE VIRTUAL TABLE .*;$`).ReplaceAllStringFunc(string(byPython), func(create string) string {
		create = strings.ReplaceAll(strings.TrimSuffix(create, ";"), "'", "''")
		return "PRAGMA writable_schema=ON;\nINSERT INTO sqlite_master(type,name,tbl_name,rootpage,sql)VALUES('table','','',0,'" + create + "');"
	})
	for i, dump := range []string{byShell, string(byPython), asShell, strings.TrimSuffix(virtualSQL, "ANALYZE;\n")} {
		db := databaseNamed(t, c.Nodes[i%2].API, create(c, "d1/database", object{"name": fmt.Sprint("db", i)}))
		must(t, db.load(strings.NewReader(dump)))
		db.expect("SELECT rowid FROM posts('tea')", "[[5] [9]]")
		db.expect("SELECT name FROM places WHERE west < -499.5", "[[place 1]]")
		if i == 3 {
			// That is no dump, so D1's SQLite has rounded the coordinates in its own way.
			continue
		}
		got := sqlite(t, db.dump()+content)
		for line := range strings.Lines(want) {
			if !strings.Contains(got, line) {
				t.Fatalf("dump %d, by way of Hearth, lacks %q", i, line)
			}
		}
		equal(t, fmt.Sprint("the size of dump ", i, "'s content"), len(got), len(want))
	}

	const textless = "CREATE VIRTUAL TABLE words USING fts5(text, content='');\n"
	db := newDatabase(t, c, "textless")
	contains(t, db.load(strings.NewReader(sqlite(t, textless+"INSERT INTO words VALUES ('tea');\n.dump\n"))), "line ", "keeps no text")
	must(t, db.load(strings.NewReader(sqlite(t, textless+".dump\n"))))
}

func TestALargeImportIsAllOrNothing(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	c.DeployStores()
	db := databaseNamed(t, c.Nodes[1].API, "loads")
	db.expect("CREATE TABLE visits (n)", "[]")
	rows := pick(3000, 10000)
	dump := func(parents int) io.Reader {
		var text strings.Builder
		text.WriteString("PRAGMA defer_foreign_keys=TRUE;\nCREATE TABLE child (parent REFERENCES parent (id), filler);\n")
		for i := range rows {
			fmt.Fprintf(&text, "INSERT INTO child VALUES (%d, '%03000d');\n", i, i)
		}
		text.WriteString("CREATE TABLE parent (id INTEGER PRIMARY KEY);\n")
		for i := range parents {
			fmt.Fprintf(&text, "INSERT INTO parent VALUES (%d);\n", i)
		}
		return strings.NewReader(text.String())
	}
	writes := paced(t, n, 50*time.Millisecond, testbed.Query("DB", "INSERT INTO visits VALUES (1)"))
	contains(t, db.load(dump(rows-1)), "FOREIGN KEY")
	writes.flow(t, 2)
	n.Expect(testbed.Query("DB", "SELECT name FROM sqlite_schema WHERE name IN ('child', 'parent')"), "[]")
	must(t, db.load(dump(rows)))
	writes.expectNoFailure(t)
	n.Expect(testbed.Query("DB", "SELECT count(*), (SELECT count(*) FROM visits) FROM child JOIN parent ON parent = id"),
		fmt.Sprintf("[%d,%d]", rows, writes.sent.Load()))
}

// peakMemory is the most that a process has had resident, in MB.
func peakMemory(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	kilobytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	must(t, err)
	return kilobytes * 1024 / 1e6
}

func TestALargeDatabaseGoesOutAndBackIn(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	megabytes := pick(20, 1000)
	n.GrowDatabase(megabytes)
	// Its peak is then that of what follows.
	n.Stop()
	n.Start()
	others := paced(t, n, 200*time.Millisecond, "stores/put?key=k&value=v", testbed.OneRow, testbed.Query("SLOW", "SELECT 1"))

	file, err := os.Create(filepath.Join(t.TempDir(), "dump.sql"))
	must(t, err)
	defer file.Close()
	first := sha256.New()
	began := time.Now()
	databaseNamed(t, n.API, "loads").dumpTo(io.MultiWriter(file, first))
	t.Logf("the export took %v", time.Since(began))

	began = time.Now()
	copied := newDatabase(t, c, "copy")
	_, err = file.Seek(0, io.SeekStart)
	must(t, errors.Join(err, copied.load(bufio.NewReader(file))))
	t.Logf("the import took %v", time.Since(began))
	copied.expect("SELECT count(*), min(length(data)) FROM bulk", fmt.Sprintf("[[%d 100000]]", 10*megabytes))
	second := sha256.New()
	copied.dumpTo(second)
	equal(t, "the rows", fmt.Sprintf("%x", second.Sum(nil)), fmt.Sprintf("%x", first.Sum(nil)))
	others.stop()
	equal(t, "failures", fmt.Sprint(others.failures), "[]")
	expectNoCrash(t, c)
	t.Logf("%d MB went out and back in, and the node's peak was %d MB", megabytes, peakMemory(t, n.PID()))
}
