package parallel

// Ahead begins some work, and returns how to wait for its result. That may be called any number of times.
func Ahead[T any](work func() T) func() T {
	var result T
	done := make(chan struct{})
	go func() {
		defer close(done)
		result = work()
	}()
	return func() T {
		<-done
		return result
	}
}
