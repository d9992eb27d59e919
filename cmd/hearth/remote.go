package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/hearth-workers/hearth/internal/control/client"
)

// connect finds the API by the same three variables as wrangler.
func connect() (client.Client, error) {
	c := client.Client{
		BaseURL: os.Getenv("CLOUDFLARE_API_BASE_URL"),
		Token:   os.Getenv("CLOUDFLARE_API_TOKEN"),
		Account: os.Getenv("CLOUDFLARE_ACCOUNT_ID"),
	}
	if c.BaseURL == "" || c.Token == "" {
		return c, errors.New(`CLOUDFLARE_API_BASE_URL and CLOUDFLARE_API_TOKEN are not both set. Run: eval "$(hearth env)"`)
	}
	return c, nil
}

// listing is the flag of the commands that list things.
type listing struct {
	JSON bool `help:"Print JSON."`
}

func printJSON(value any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(value)
}

// printList prints items as JSON, or as a table under a tab-separated heading.
func printList[T any](l listing, items []T, heading string, cells func(T) []any) error {
	if l.JSON {
		return printJSON(append([]T{}, items...))
	}
	rows := [][]string{strings.Split(heading, "\t")}
	for _, item := range items {
		var row []string
		for _, cell := range cells(item) {
			row = append(row, fmt.Sprint(cell))
		}
		rows = append(rows, row)
	}
	return printTable(rows)
}

// printable keeps users' text from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// printRemote prints a list that the API has.
func printRemote[T any](
	ctx context.Context, remote client.Client, path string, l listing, heading string, cells func(T) []any,
) error {
	var items []T
	if err := remote.Call(ctx, http.MethodGet, path, nil, &items); err != nil {
		return err
	}
	return printList(l, items, heading, cells)
}
