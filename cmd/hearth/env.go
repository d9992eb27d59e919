package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/hearth-workers/hearth/internal/node"
)

type envCommand struct {
	Data string `type:"path" default:"${data}" placeholder:"DIR" help:"The node's --data (${data})."`
}

func (c *envCommand) Run() error {
	access, err := node.ReadAccess(c.Data)
	if err != nil {
		return err
	}
	if access.Token == "" {
		return errors.New(
			"the operator's token was set on another node. Run `hearth env` there, or start this node with the same HEARTH_API_TOKEN")
	}
	printExports(access.BaseURL, access.Token, access.Account)
	return nil
}

func printExports(baseURL, token, account string) {
	fmt.Printf("export CLOUDFLARE_API_BASE_URL=%s\nexport CLOUDFLARE_API_TOKEN=%s\nexport CLOUDFLARE_ACCOUNT_ID=%s\n",
		shellWord(baseURL), shellWord(token), shellWord(account))
	// Cloudflare's SDKs read the same token, but another variable for where to send it.
	fmt.Printf("export CLOUDFLARE_BASE_URL=%s\n", shellWord(baseURL))
}

// envLine is what a user types to point wrangler at the node that has this --data.
func envLine(data string) string {
	command := shellWord(os.Args[0]) + " env"
	if data != defaultData() {
		command += " --data " + shellWord(data)
	}
	return `eval "$(` + command + `)"`
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:=+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
