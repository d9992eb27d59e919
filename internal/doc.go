// Package internal has no code. Its folders are the parts of a node, which
// docs/contributing/architecture.md describes, and its tests hold rules that apply to all of
// them: which way imports point, and how statements are laid out.
package internal
