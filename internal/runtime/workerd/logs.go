package workerd

import (
	"bufio"
	"encoding/json"
	"strings"
)

const (
	maxLogLine = 64 << 10
	keptErrors = 8
)

// Log is a line of a process's output.
type Log struct {
	Level   string
	Message string
	// Console tells the Worker's own output from what workerd says about it.
	Console bool
}

// SetOutput has onLog get the process's output from now on. It must not block.
func (p *Process) SetOutput(onLog func(Log)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onLog = onLog
}

func (p *Process) readLogs() {
	lines := bufio.NewReaderSize(p.output, 512)
	hasParked := false
	var line []byte
	for {
		part, more, err := lines.ReadLine()
		if err != nil {
			return
		}
		line = append(line, part[:min(len(part), maxLogLine-len(line))]...)
		if more {
			continue
		}
		if entry := parseLog(line); entry.Message == parkLine && !hasParked && p.isHost() {
			hasParked = true
			p.holdOutput(lines)
		} else {
			p.log(entry)
		}
		line = nil
	}
}

func parseLog(line []byte) Log {
	var entry struct{ Level, Message, Source string }
	if json.Unmarshal(line, &entry) == nil {
		return Log{Level: entry.Level, Message: entry.Message, Console: entry.Source == ""}
	}
	// A line that was too long, or one of V8's own.
	text := strings.ToValidUTF8(string(line), "?")
	if head, message, ok := strings.Cut(text, `"message":"`); ok {
		message = strings.NewReplacer(`\n`, "\n", `\"`, `"`).Replace(message) + "…"
		if strings.Contains(head, `"source":`) {
			return Log{Level: "error", Message: message}
		}
		text = message
	}
	return Log{Level: "log", Message: text, Console: true}
}

func (p *Process) log(entry Log) {
	if !entry.Console && entry.Level == "info" {
		return
	}
	p.mu.Lock()
	if !entry.Console && entry.Level == "error" || strings.Contains(entry.Message, outOfMemory) {
		p.errors = append(p.errors[max(len(p.errors)-keptErrors+1, 0):], entry.Message)
	}
	onLog := p.onLog
	p.mu.Unlock()
	if onLog != nil {
		onLog(entry)
	}
}

// outOfMemory is in what V8 prints when it gives up on a full heap.
const outOfMemory = "out of memory"

// RanOutOfMemory reports whether a process that has ended did so for a full heap.
func (p *Process) RanOutOfMemory() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Contains(strings.Join(p.errors, "\n"), outOfMemory)
}
