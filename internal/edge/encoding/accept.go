// Package encoding gives each visitor a response in a content coding that they accept. It
// compresses what is worth it, and decodes what they could not read. It knows nothing of where
// a response comes from.
package encoding

import (
	"strconv"
	"strings"
)

// Coding is a content coding. Of two that a visitor likes equally, the higher one is used.
type Coding uint8

// The codings that Hearth can write and read.
const (
	Identity Coding = iota
	Gzip
	Brotli
	Zstd
	codingCount
)

var names = [codingCount]string{Identity: "identity", Gzip: "gzip", Brotli: "br", Zstd: "zstd"}

func (c Coding) String() string { return names[c] }

func parseCoding(name string) (coding Coding, known bool) {
	name = strings.TrimSpace(name)
	for coding := range codingCount {
		if strings.EqualFold(name, names[coding]) {
			return coding, true
		}
	}
	return Gzip, strings.EqualFold(name, "x-gzip")
}

// Accepted has a visitor's weight for each coding, from 0 for one that they refuse to 1.
type Accepted [codingCount]float32

// ParseAccepted reads Accept-Encoding. Without the header any coding is allowed by RFC 9110, but
// clients that leave it out do not decode. So they are taken to accept none.
func ParseAccepted(header string) (weights Accepted) {
	var named [codingCount]bool
	var others float32
	for item := range strings.SplitSeq(header, ",") {
		name, parameter, _ := strings.Cut(item, ";")
		if coding, known := parseCoding(name); known {
			weights[coding] = parseWeight(parameter)
			named[coding] = true
		} else if strings.TrimSpace(name) == "*" {
			others = parseWeight(parameter)
		}
	}
	// "*" is mostly sent by clients that decode gzip and no more.
	if !named[Gzip] {
		weights[Gzip] = others
	}
	return weights
}

// parseWeight takes a malformed weight for a refusal, since plain bytes are always safe.
func parseWeight(parameter string) float32 {
	name, value, _ := strings.Cut(parameter, "=")
	if !strings.EqualFold(strings.TrimSpace(name), "q") {
		return 1
	}
	weight, err := strconv.ParseFloat(strings.TrimSpace(value), 32)
	if err != nil || !(weight > 0) {
		return 0
	}
	return float32(min(weight, 1))
}

// Has reports whether the visitor can read the coding.
func (a Accepted) Has(coding Coding) bool { return coding == Identity || a[coding] > 0 }

// Best is the coding that the visitor likes most.
func (a Accepted) Best() Coding {
	best := Identity
	for coding := Gzip; coding < codingCount; coding++ {
		if a[coding] > 0 && a[coding] >= a[best] {
			best = coding
		}
	}
	return best
}

// ForWorkers is the Accept-Encoding that a Worker sees. workerd decodes these two, so a Worker can
// pass the request on and read the reply.
const ForWorkers = "br, gzip"

// Narrowed is ForWorkers without what the visitor cannot read. It is for a response that may have
// to reach them as it is.
func (a Accepted) Narrowed() string {
	switch {
	case a.Has(Brotli) && a.Has(Gzip):
		return ForWorkers
	case a.Has(Brotli):
		return Brotli.String()
	case a.Has(Gzip):
		return Gzip.String()
	}
	return Identity.String()
}
