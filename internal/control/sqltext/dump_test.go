package sqltext

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func translated(file string) (texts []string, _ error) {
	for s, err := range new(Dump).Statements(strings.NewReader(file)) {
		if err != nil {
			return nil, err
		}
		texts = append(texts, s.SQL)
	}
	return texts, nil
}

func TestADumpIsFittedToWorkerd(t *testing.T) {
	const index = `INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('table','f','f',0,'CREATE VIRTUAL TABLE f USING fts5(a, %s)');`
	for file, want := range map[string]string{
		"BEGIN TRANSACTION; SELECT 1; COMMIT;":                  "[SELECT 1]",
		`INSERT INTO t VALUES(unistr('a\u000ab''\\'));`:         "[INSERT INTO t VALUES('a\nb''\\')]",
		`INSERT INTO t VALUES(unistr('\u0000'));`:               "[INSERT INTO t VALUES(?)]",
		"CREATE TABLE _cf_KV (k); INSERT INTO _cf_KV VALUES(1)": "[]",
		fmt.Sprintf(index, "b") + "CREATE TABLE 'f_data'(x); INSERT INTO f_data VALUES(1); INSERT INTO f_content VALUES(7,'x','y');": `[CREATE VIRTUAL TABLE f USING fts5(a, b) INSERT INTO "f" (rowid, "a", "b") VALUES(7,'x','y')]`,
		fmt.Sprintf(index, "content=t") + "CREATE TABLE f_data (x); SELECT 1":                                                        `[CREATE VIRTUAL TABLE f USING fts5(a, content=t) SELECT 1 INSERT INTO "f" ("f") VALUES('rebuild')]`,
	} {
		if got, err := translated(file); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %q, %v", file, got, err)
		}
	}
	for file, want := range map[string]string{
		"SELECT 1;\n\nSELECT '\xff';":                                                             "line 3: the text is not UTF-8",
		"\nSELECT '" + strings.Repeat("x", maxStatement+1):                                        "line 2: the statement is over the limit",
		"CREATE VIRTUAL TABLE r USING rtree(id, a, b); INSERT INTO r_node VALUES(1, X'00000002')": "line 1: this is not a node",
		fmt.Sprintf(index, "content=''''") + "INSERT INTO f_data VALUES(137438953473, X'00')":     "keeps no text",
	} {
		if _, err := translated(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %s", file, err, want)
		}
	}
}

func TestStatementsDoNotDependOnWhereAReadEnds(t *testing.T) {
	const text = "SELECT 'a;''b'; -- c;\n/* ; */ CREATE TRIGGER t AFTER INSERT ON u BEGIN SELECT 1; END; SELECT \"é\""
	for before := range len(text) {
		got, err := translated(strings.Repeat(" ", readSize-before) + text)
		if err != nil || !slices.Equal(got, Split(text)) {
			t.Fatalf("with %d bytes in the first read: got %q, %v", before, got, err)
		}
	}
}

func FuzzDump(f *testing.F) {
	f.Add(`INSERT INTO sqlite_master VALUES('CREATE VIRTUAL TABLE f USING fts5(a, content=b)'); INSERT INTO f_config VALUES('k', unistr('\u0001'), X'00');`)
	f.Add(`CREATE VIRTUAL TABLE r USING rtree(id, a, b, +c); CREATE TABLE r_node (n); INSERT INTO r_node VALUES(1, X'0000000100000000000000013f80000040000000');`)
	f.Fuzz(func(t *testing.T, file string) {
		if texts, _ := translated(file); slices.Contains(texts, "") {
			t.Fatal("there is an empty statement")
		}
	})
}
