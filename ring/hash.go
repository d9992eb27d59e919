package ring

import "github.com/zeebo/xxh3"

// Keys and server names are salted apart, so that a key which equals a
// server's name is a key like any other.
const (
	keySalt    = 0
	serverSalt = 1
)

func hashString(s string, salt uint64) uint64 { return xxh3.HashStringSeed(s, salt) }
