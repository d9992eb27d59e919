package freezer

// This file finds the pages of a process that no file holds.

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"
)

var pageSize = uint64(os.Getpagesize())

// span is the addresses from start, up to but not including end.
type span struct{ start, end uint64 }

func (s span) size() uint64 { return s.end - s.start }

func wholePages(s span) span {
	return span{s.start / pageSize * pageSize, (s.end + pageSize - 1) / pageSize * pageSize}
}

// without returns the parts of s that are outside hole.
func (s span) without(hole span) (parts []span) {
	for _, part := range []span{{s.start, min(s.end, hole.start)}, {max(s.start, hole.end), s.end}} {
		if part.start < part.end {
			parts = append(parts, part)
		}
	}
	return parts
}

// region is adjacent pages of one kind.
type region struct {
	span
	writable bool
	// anonymous is set if a page that was dropped reads as zeros. Otherwise it reads as its file does.
	anonymous bool
}

// privatePages is what a freeze works on.
type privatePages struct {
	// used has every page that would be lost if it were dropped.
	used []region
	// droppable covers those in few spans.
	droppable []span
}

// findPrivatePages leaves out the pages in kept.
func findPrivatePages(pid int, kept span) (found privatePages, err error) {
	smaps, err := os.ReadFile(procFile(pid, "smaps"))
	if err != nil {
		return found, err
	}
	mappings, err := parseMappings(string(smaps))
	if err != nil {
		return found, err
	}
	pagemap, err := os.Open(procFile(pid, "pagemap"))
	if err != nil {
		return found, err
	}
	defer pagemap.Close()
	for _, mapping := range mappings {
		for _, part := range mapping.without(kept) {
			mapping.span = part
			if found.used, err = appendUsed(found.used, pagemap, mapping); err != nil {
				return found, err
			}
			if last := len(found.droppable) - 1; last >= 0 && found.droppable[last].end == part.start {
				found.droppable[last].end = part.end
			} else {
				found.droppable = append(found.droppable, part)
			}
		}
	}
	return found, nil
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// parseMappings reads /proc/PID/smaps. It returns the private mappings that have pages of their own,
// in memory or in swap. That spares a search of the terabytes which V8 only reserves.
func parseMappings(smaps string) (mappings []region, err error) {
	var current region
	wanted := false
	for line := range strings.Lines(smaps) {
		first, rest, _ := strings.Cut(line, " ")
		switch {
		case !strings.HasSuffix(first, ":"):
			current, wanted, err = parseMapping(line)
			if err != nil {
				return nil, err
			}
		case wanted && (first == "Anonymous:" || first == "Swap:") && strings.TrimSpace(rest) != "0 kB":
			mappings = append(mappings, current)
			wanted = false
		}
	}
	return mappings, nil
}

// parseMapping reads a line such as: 7f01000-7f03000 rw-p 00000000 00:00 0 [heap]
func parseMapping(line string) (_ region, private bool, _ error) {
	if fields := strings.Fields(line); len(fields) >= 5 && len(fields[1]) == 4 {
		from, to, _ := strings.Cut(fields[0], "-")
		start, badStart := strconv.ParseUint(from, 16, 64)
		end, badEnd := strconv.ParseUint(to, 16, 64)
		permissions := fields[1]
		inode := fields[4]
		if badStart == nil && badEnd == nil && start < end {
			return region{span{start, end}, permissions[1] == 'w', inode == "0"}, permissions[3] == 'p', nil
		}
	}
	return region{}, false, fmt.Errorf("smaps has a line that is no mapping: %.100q", line)
}

// The bits of an entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// appendUsed adds the pages that a mapping has of its own.
func appendUsed(used []region, pagemap *os.File, mapping region) ([]region, error) {
	const entrySize, pagesAtOnce = 8, 4096
	buffer := make([]byte, entrySize*min(mapping.size()/pageSize, pagesAtOnce))
	for address := mapping.start; address < mapping.end; {
		entries := buffer[:entrySize*min((mapping.end-address)/pageSize, pagesAtOnce)]
		if _, err := pagemap.ReadAt(entries, int64(address/pageSize*entrySize)); err != nil {
			return nil, err
		}
		for ; len(entries) > 0; entries = entries[entrySize:] {
			entry := binary.NativeEndian.Uint64(entries)
			if entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0 {
				used = appendPage(used, address, mapping)
			}
			address += pageSize
		}
	}
	return used, nil
}

// appendPage adds one page that is of the same kind as like.
func appendPage(regions []region, address uint64, like region) []region {
	if len(regions) > 0 {
		last := &regions[len(regions)-1]
		if last.end == address && last.writable == like.writable && last.anonymous == like.anonymous {
			last.end += pageSize
			return regions
		}
	}
	like.span = span{address, address + pageSize}
	return append(regions, like)
}
