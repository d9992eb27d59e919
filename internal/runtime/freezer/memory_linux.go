package freezer

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// memory reads and writes the pages of another process.
//
// process_vm_writev and its twin copy many pages at once, but respect their protection.
// /proc/PID/mem reaches all of them, a page at a time.
type memory struct {
	pid  int
	file *os.File
}

func openMemory(pid int) (memory, error) {
	file, err := os.OpenFile(procFile(pid, "mem"), os.O_RDWR, 0)
	return memory{pid, file}, err
}

func (m memory) close() { _ = m.file.Close() }

// read fills content with the regions, one after another.
func (m memory) read(content []byte, regions []region) error {
	return m.transfer(content, regions, unix.ProcessVMReadv, m.file.ReadAt)
}

func (m memory) write(content []byte, regions []region) error {
	return m.transfer(content, regions, unix.ProcessVMWritev, m.file.WriteAt)
}

func (m memory) transfer(
	content []byte,
	regions []region,
	writable func(pid int, local []unix.Iovec, remote []unix.RemoteIovec, flags uint) (int, error),
	protected func(content []byte, address int64) (int, error),
) error {
	var local []unix.Iovec
	var remote []unix.RemoteIovec
	total := 0
	for _, r := range regions {
		part := content[:r.size()]
		content = content[r.size():]
		if r.writable {
			local = append(local, unix.Iovec{Base: &part[0], Len: r.size()})
			remote = append(remote, unix.RemoteIovec{Base: uintptr(r.start), Len: len(part)})
			total += len(part)
		} else if _, err := protected(part, int64(r.start)); err != nil {
			return err
		}
	}
	if total == 0 {
		return nil
	}
	copied, err := writable(m.pid, local, remote, 0)
	if err == nil && copied != total {
		return io.ErrShortWrite
	}
	return err
}
