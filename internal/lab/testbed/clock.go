package testbed

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Linux has no namespace for the wall clock, and Go does not read it through the C library. But
// both Go and workerd call clock_gettime in the vDSO, a small library that the kernel maps into
// every process. So the test bed rewrites a process's own copy of that function, as a debugger could.

// SkewClock makes the wall clock of the node and of its instances run ahead by some seconds, or
// behind, until the result is called or the node's process ends.
func (n *Node) SkewClock(seconds int32) (mend func()) {
	t := n.cluster.T
	t.Helper()
	if runtime.GOARCH != "amd64" {
		t.Fatalf("the test bed can skew a clock only on amd64")
	}
	process := n.Process
	Must(t, skew(process.PID(), seconds))
	skewAll := func(seconds int32) {
		if process.Ended() {
			return
		}
		for _, pid := range append(Children(process.PID()), process.PID()) {
			_ = skew(pid, seconds) // It may just have ended.
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			skewAll(seconds)
		}
	})
	mend = sync.OnceFunc(func() {
		stop()
		following.Wait()
		skewAll(0)
	})
	t.Cleanup(mend)
	return mend
}

var vdsoMapping = regexp.MustCompile(`(?m)^([0-9a-f]+)-([0-9a-f]+) .*\[vdso\]$`)

// openVDSO returns a process's memory, and where in it the vDSO is.
func openVDSO(pid int) (memory *os.File, start, end int64, _ error) {
	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	found := vdsoMapping.FindSubmatch(mappings)
	if found == nil {
		return nil, 0, 0, errors.Join(errors.New("the process has no vDSO"), err)
	}
	start, _ = strconv.ParseInt(string(found[1]), 16, 64)
	end, _ = strconv.ParseInt(string(found[2]), 16, 64)
	memory, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", pid), os.O_RDWR, 0)
	return memory, start, end, err
}

// clockFunction is where clock_gettime is in the vDSO, which is the same in every process.
var clockFunction = sync.OnceValues(func() (int64, error) {
	memory, start, end, err := openVDSO(os.Getpid())
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	library, err := elf.NewFile(io.NewSectionReader(memory, start, end-start))
	if err != nil {
		return 0, err
	}
	symbols, err := library.DynamicSymbols()
	at := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "__vdso_clock_gettime" })
	if at < 0 {
		return 0, errors.Join(errors.New("the vDSO has no clock_gettime"), err)
	}
	return int64(symbols[at].Value), nil
})

func skew(pid int, seconds int32) error {
	function, err := clockFunction()
	if err != nil {
		return err
	}
	memory, start, end, err := openVDSO(pid)
	if err != nil {
		return err
	}
	defer memory.Close()

	littleEndian := func(value int32) []byte { return binary.LittleEndian.AppendUint32(nil, uint32(value)) }
	replacement := slices.Concat(
		[]byte{0xb8, 0xe4, 0, 0, 0},                     // mov eax, SYS_clock_gettime
		[]byte{0x0f, 0x05},                              // syscall
		[]byte{0x85, 0xff},                              // test edi, edi: is it CLOCK_REALTIME?
		[]byte{0x75, 0x07},                              // jne past the next
		[]byte{0x48, 0x81, 0x06}, littleEndian(seconds), // add [rsi], seconds
		[]byte{0xc3}, // ret
	)
	// The end of the vDSO's last page holds no code.
	place := end - 32
	const jumpSize = 5
	jump := append([]byte{0xe9}, littleEndian(int32(place-(start+function+jumpSize)))...)
	return errors.Join(writeIfOther(memory, replacement, place), writeIfOther(memory, jump, start+function))
}

func writeIfOther(memory *os.File, code []byte, at int64) error {
	there := make([]byte, len(code))
	if _, err := memory.ReadAt(there, at); err != nil || bytes.Equal(there, code) {
		return err
	}
	_, err := memory.WriteAt(code, at)
	return err
}
