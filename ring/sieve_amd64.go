//go:build !purego

package ring

import "golang.org/x/sys/cpu"

//go:noescape
func sieveAVX2(blocks []block, key uint64, limit float32, passed []uint64)

func sieve(blocks []block, key uint64, limit float32, passed []uint64) {
	if cpu.X86.HasAVX2 {
		sieveAVX2(blocks, key, limit, passed)
	} else {
		sievePlain(blocks, key, limit, passed)
	}
}
