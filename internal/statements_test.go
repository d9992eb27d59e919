package internal

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"
)

// packed returns what is wrong with a statement that does several things on one line, or "".
func packed(node ast.Node) string {
	switch statement := node.(type) {
	case *ast.IfStmt:
		if statement.Init != nil && !setsWhatIsTested(statement.Init, statement.Cond) {
			return "an if header may only set what its condition tests. Give the statement a line of its own"
		}
	case *ast.AssignStmt:
		if len(statement.Rhs) > 1 && !isSwap(statement) {
			return "assign one value to a line"
		}
	}
	return ""
}

func setsWhatIsTested(header ast.Stmt, condition ast.Expr) bool {
	assignment, ok := header.(*ast.AssignStmt)
	if !ok {
		return false
	}
	for node := range ast.Preorder(condition) {
		if tested, ok := node.(ast.Expr); ok && slices.Contains(texts(assignment.Lhs), types.ExprString(tested)) {
			return true
		}
	}
	return false
}

func isSwap(assignment *ast.AssignStmt) bool {
	values := texts(assignment.Rhs)
	slices.Reverse(values)
	return slices.Equal(texts(assignment.Lhs), values)
}

func texts(expressions []ast.Expr) []string {
	var all []string
	for _, expression := range expressions {
		all = append(all, types.ExprString(expression))
	}
	return all
}

// loopHeaders returns the first and last clauses of a file's for loops, which Go allows only one statement each.
func loopHeaders(file *ast.File) map[ast.Node]bool {
	headers := map[ast.Node]bool{}
	for node := range ast.Preorder(file) {
		if loop, ok := node.(*ast.ForStmt); ok {
			headers[loop.Init] = true
			headers[loop.Post] = true
		}
	}
	return headers
}

func TestOneStatementToALine(t *testing.T) {
	for _, file := range sources(t) {
		exempt := loopHeaders(file.syntax)
		for node := range ast.Preorder(file.syntax) {
			if problem := packed(node); problem != "" && !exempt[node] {
				t.Errorf("%s: %s", file.positions.Position(node.Pos()), problem)
			}
		}
	}
}

func TestPackedStatementsAreRecognised(t *testing.T) {
	for statement, want := range map[string]bool{
		"if mu.Unlock(); done {}":      true,
		"if a = f(); done {}":          true,
		"a, b = f(), g()":              true,
		"if err := f(); err != nil {}": false,
		"a, b = f()":                   false,
		"a, b = b, a":                  false,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() {"+statement+"}", 0)
		if err != nil {
			t.Fatal(err)
		}
		first := file.Decls[0].(*ast.FuncDecl).Body.List[0]
		if got := packed(first) != ""; got != want {
			t.Errorf("%s: packed is %v, want %v", statement, got, want)
		}
	}
}
