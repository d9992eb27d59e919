package ring

import (
	"fmt"
	"math"
)

// nginxPoints is how many points nginx gives each unit of weight.
const nginxPoints = 160

type settings struct {
	pointsPerWeight float64
	listOrder       bool
}

// Option adjusts the ketama schemes. [Rendezvous] needs none and ignores them.
type Option func(*settings) error

// WithPoints sets how many points each unit of weight gets, in place of nginx's
// 160. It may be a fraction; every server gets at least one point. Keep it fixed
// as servers come and go, or keys move between the servers that stay.
func WithPoints(perWeight float64) Option {
	return func(s *settings) error {
		if !(perWeight > 0 && perWeight <= MaxPoints) {
			return fmt.Errorf("ring: %v points for each unit of weight; use a number above 0, up to %d", perWeight, MaxPoints)
		}
		s.pointsPerWeight = perWeight
		return nil
	}
}

// WithListOrder gives a point that two servers share to the one listed first,
// as nginx does. Without it the first in name order gets the point, so that
// the order of the list never matters.
func WithListOrder() Option {
	return func(s *settings) error {
		s.listOrder = true
		return nil
	}
}

// PredictedError is the expected coefficient of variation of the shares of
// equal servers with that many points each: sqrt((N−1)/(Nk+1)).
func PredictedError(servers, points int) float64 {
	if servers < 2 {
		return 0
	}
	n := float64(servers)
	k := float64(points)
	return math.Sqrt((n - 1) / (float64(n*k) + 1))
}

// PointsForError is the least number of points for each server at which
// [PredictedError] is at most want (0.01 for 1%), or [MaxPoints] if none is.
func PointsForError(servers int, want float64) int {
	if servers < 2 {
		return 1
	}
	n := float64(servers)
	k := math.Ceil(((n-1)/(want*want) - 1) / n)
	if !(want > 0 && k < MaxPoints) {
		return MaxPoints
	}
	return max(int(k), 1)
}
