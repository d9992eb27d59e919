package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// Each script asks this program for the words that may follow, and falls back on files.
var completionScripts = map[string]string{
	"bash": `_hearth() { mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" complete-words -- "${COMP_WORDS[@]:1:COMP_CWORD}"); }
complete -o default -F _hearth hearth`,
	"zsh": `_hearth() { local -a found; found=(${(f)"$(${words[1]} complete-words -- "${(@)words[2,CURRENT]}")"}); (( $#found )) && compadd -a found || _files; }
compdef _hearth hearth`,
	"fish": `complete -c hearth -a '(hearth complete-words -- (commandline -opc)[2..] (commandline -ct))'`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"${enum}. Use it as in: source <(hearth completion bash)"`
}

func (c *completionCommand) Run() error {
	fmt.Println(completionScripts[c.Shell])
	return nil
}

type completeWords struct {
	Words []string `arg:"" optional:""`
}

func (c *completeWords) Run(parsed *kong.Context) error {
	words := append([]string{""}, c.Words...)
	at := parsed.Model.Node
	typed := words[len(words)-1]
	before := words[max(len(words)-2, 0)]
	for _, word := range words[:len(words)-1] {
		if i := slices.IndexFunc(at.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
			at = at.Children[i]
		}
	}
	var choices []string
	for _, child := range at.Children {
		if !child.Hidden {
			choices = append(choices, child.Name)
		}
	}
	for _, argument := range at.Positional {
		choices = append(choices, argument.EnumSlice()...)
	}
	for _, flag := range slices.Concat(at.AllFlags(true)...) {
		if before == "--"+flag.Name && !flag.IsBool() {
			choices = flag.EnumSlice()
			break
		}
		if strings.HasPrefix(typed, "-") {
			choices = append(choices, "--"+flag.Name)
		}
	}
	for _, choice := range choices {
		if choice != "" && strings.HasPrefix(choice, typed) {
			fmt.Println(choice)
		}
	}
	return nil
}
