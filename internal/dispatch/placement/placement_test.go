package placement

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

var ranking = strings.Split("a b c d e f g h i j", " ")

// A scenario lists the verdicts that the entry node gets, in turn.
func TestScenarios(t *testing.T) {
	datadriven.RunTest(t, "testdata/plans.txt", func(t *testing.T, d *datadriven.TestData) string {
		request := Request[string]{Policy: policy.Name(d.Cmd), Self: "entry", Copies: 1, WarmHere: d.HasArg("warm")}
		d.MaybeScanArgs(t, "self", &request.Self)
		d.MaybeScanArgs(t, "copies", &request.Copies)
		d.MaybeScanArgs(t, "draw", &request.Draw)
		request.Ranked = ranking[:request.Copies+Reach]
		plan := Begin(request)
		story := ""
		for _, word := range strings.Fields(d.Input) {
			story += fmt.Sprintf("%s %s: %s\n", []string{"ask", "spill", "insist"}[plan.Offer], plan.Node, word)
			for verdict := admission.Busy; verdict <= admission.Gone; verdict++ {
				if verdict.String() == word && !plan.Refused(verdict) {
					story += "503\n"
				}
			}
		}
		return story + fmt.Sprintf("copies needed: %d\n", plan.Needed())
	})
}

func TestEveryPlanEndsSoon(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		request := Request[string]{Policy: policy.All[rng.IntN(3)], Self: ranking[rng.IntN(10)], Copies: 1 + rng.IntN(6), WarmHere: rng.IntN(2) == 0, Draw: rng.Float64()}
		request.Ranked = ranking[:rng.IntN(request.Copies+Reach+1)]
		plan := Begin(request)
		offers := 1
		colds := 0
		for ; ; offers++ {
			verdict := admission.Verdict(1 + rng.IntN(4))
			if verdict == admission.Starting && (plan.Offer != admission.Spill || colds > 0) {
				verdict = admission.Full
			}
			if verdict == admission.Starting {
				colds++
			}
			if !plan.Refused(verdict) {
				break
			}
		}
		if offers > Reach+5 || plan.Needed() > request.Copies+Reach {
			t.Fatalf("%+v: %d offers, %d copies", request, offers, plan.Needed())
		}
	}
}

func TestSpreadShrinksToTheHome(t *testing.T) {
	var s Spread
	s.Need(0, 8)
	var got []int
	for step := range 8 {
		got = append(got, s.Copies(ShrinkEvery*[]time.Duration{0, 1, 2, 3, 4, 5, 6, 100}[step]))
	}
	if fmt.Sprint(got) != "[8 6 4 3 2 1 1 1]" {
		t.Fatal(got)
	}
}
