package freezer

import (
	"runtime"
	"sync"
)

// fewCores is the number up to which one more core shortens a thaw by enough to be worth two changes of GOMAXPROCS.
const fewCores = 4

// spareCore is the core that the node leaves to its instances, by running Go code on one less than
// it has. A thaw takes it back, as the instance that a request waits for cannot use it yet.
var spareCore coreLoan

type coreLoan struct {
	mu        sync.Mutex
	borrowers int
	// usual is GOMAXPROCS outside the loan.
	usual int
}

// borrow lets Go code run on one more of the node's cores, until giveBack is called.
func (l *coreLoan) borrow(cores int) (giveBack func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.borrowers == 0 {
		l.usual = runtime.GOMAXPROCS(0)
		if l.usual >= min(cores, fewCores) {
			return func() {}
		}
		runtime.GOMAXPROCS(l.usual + 1)
	}
	l.borrowers++
	return l.giveBack
}

func (l *coreLoan) giveBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.borrowers--
	if l.borrowers == 0 {
		runtime.GOMAXPROCS(l.usual)
	}
}
