package main

import (
	"os"
	"testing"
)

func TestTheSummariesAgreeWithTheTables(t *testing.T) {
	files, err := withSummaries()
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("the summary in %s should be:\n%s", path, summaryTable.FindString(want))
		}
	}
}
