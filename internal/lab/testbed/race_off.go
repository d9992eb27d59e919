//go:build !race

package testbed

// RaceDetector is set when the tests were built with -race. The nodes that they start are then built with it too.
const RaceDetector = false
