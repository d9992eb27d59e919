package roster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// never is an expiry that no clock reaches, however wrong it is: the year 2200.
const never = 7_258_118_400_000

// record is a member's, as workerd writes it and the store keeps it.
type record struct {
	// Address is where the group's other hosts dial it.
	Address string `json:"address"`
	// Expires is in Unix milliseconds. It is 0 once the member has left.
	Expires int64 `json:"expires_ms"`
	// Holder is Hearth's addition, which workerd is not shown.
	Holder *lease.Holder `json:"hearth"`
	// fields has the whole record, with what only workerd reads.
	fields map[string]json.RawMessage
}

func parseRecord(value []byte) (r record, ok bool) {
	ok = json.Unmarshal(value, &r) == nil && json.Unmarshal(value, &r.fields) == nil && r.fields != nil
	return r, ok
}

func readRecord(ctx context.Context, s store.Store, key string) (record, error) {
	value, _, err := s.Get(ctx, key)
	if err != nil {
		return record{}, err
	}
	r, ok := parseRecord(value)
	if !ok {
		return r, fmt.Errorf("%s: %w", key, errDamaged)
	}
	// A record with no holder is from store format 1, whose nodes have all stopped.
	if r.Holder == nil {
		r.Expires = 0
	}
	return r, nil
}

// encode returns the record with its Expires and Holder as they are now.
func (r record) encode() []byte {
	fields := maps.Clone(r.fields)
	fields["expires_ms"] = strconv.AppendInt(nil, r.Expires, 10)
	delete(fields, "hearth")
	if r.Holder != nil {
		fields["hearth"], _ = json.Marshal(r.Holder)
	}
	value, _ := json.Marshal(fields)
	return value
}

func (r record) expired() bool { return time.Now().After(time.UnixMilli(r.Expires)) }
