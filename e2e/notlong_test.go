//go:build !long

package e2e

// long is set by scripts/long, which also adds the tests that are too slow for every change.
const long = false
