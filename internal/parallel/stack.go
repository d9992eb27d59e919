package parallel

// GrowStack gives a new goroutine at once the stack that a request needs. Each later doubling would
// copy a deep stack, and together those take a tenth of a small request's time.
func GrowStack() { readAt(0) }

//go:noinline
func readAt(place int) byte {
	var room [12 << 10]byte
	return room[place]
}
