//go:build !amd64 || purego

package ring

func sieve(blocks []block, key uint64, limit float32, passed []uint64) {
	sievePlain(blocks, key, limit, passed)
}
