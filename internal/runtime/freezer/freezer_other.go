//go:build !linux

package freezer

import (
	"context"
	"errors"
	"fmt"
	"math"
)

// Frozen is never made on this system.
type Frozen struct{ Cost }

// Freeze always fails.
func (*Freezer) Freeze(context.Context, int, Plan) (*Frozen, error) {
	return nil, fmt.Errorf("%w: that needs Linux", ErrIntact)
}

// Thaw always fails.
func (*Frozen) Thaw() error { return errors.ErrUnsupported }

// Discard does nothing.
func (*Frozen) Discard() {}

// ThreadLimit is not known on this system.
func ThreadLimit(string) int { return math.MaxInt32 }
