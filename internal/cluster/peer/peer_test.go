package peer

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func withTwoNodes(t *testing.T, test func(t *testing.T, network *MemoryNetwork, a, b *Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		network := new(MemoryNetwork)
		defer network.Close()
		test(t, network, network.Add(Info{Name: "a", Weight: 1}), network.Add(Info{Name: "b", Weight: 1}))
	})
}

func TestACallTellsARefusalFromANodeThatIsOutOfReach(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, network *MemoryNetwork, a, b *Cluster) {
		halve := Method[int, int]("halve")
		halve.Handle(b, func(_ context.Context, n int) (int, error) {
			if n%2 == 1 {
				return 0, errors.New("it is odd")
			}
			return n / 2, nil
		})
		to := a.View().Find("b")
		if half, err := halve.Call(t.Context(), to, 8); half != 4 || err != nil {
			t.Errorf("got %d (%v)", half, err)
		}
		if _, err := halve.Call(t.Context(), to, 7); !errors.Is(err, ErrRefused) || err.Error() != "node b: it is odd" {
			t.Errorf("a refusal is %v", err)
		}
		network.Kill(b)
		if _, err := halve.Call(t.Context(), to, 8); err == nil || errors.Is(err, ErrRefused) {
			t.Errorf("with the node dead: %v", err)
		}
	})
}

func TestHeartbeatsCarryAStatusAndFindASilentNode(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, network *MemoryNetwork, a, b *Cluster) {
		to := a.View().Find("b")
		b.SetStatus(func(s *Status) { s.Lease = "held" })
		to.Health()
		time.Sleep(2 * beatEvery)
		if health := to.Health(); health.Lease != "held" || to.Suspect() {
			t.Fatalf("got %+v", health)
		}
		network.Kill(b)
		time.Sleep(silentAfter * beatEvery)
		if !to.Health().Silent || !to.Suspect() {
			t.Errorf("got %+v", to.Health())
		}
	})
}

func TestAFailedSendCountsAgainstANodeOnlyForAMoment(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, _ *MemoryNetwork, a, _ *Cluster) {
		to := a.View().Find("b")
		to.ReportFailure()
		atOnce := to.Suspect()
		time.Sleep(suspectFor)
		if !atOnce || to.Suspect() {
			t.Errorf("at once %t, and later %t", atOnce, to.Suspect())
		}
	})
}

func TestANodesDeathEndsTheCallsThatWaitForIt(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, network *MemoryNetwork, a, b *Cluster) {
		hang := Method[int, int]("hang")
		ended := make(chan struct{})
		defer close(ended)
		hang.Handle(b, func(context.Context, int) (int, error) {
			<-ended
			return 0, nil
		})
		before := a.View()
		time.AfterFunc(time.Second, func() { network.DeclareDead(b) })
		if _, err := hang.Call(t.Context(), before.Find("b"), 0); err == nil {
			t.Error("the call was answered")
		}
		<-before.Outdated()
		if a.View().Find("b") != nil {
			t.Error("the node is still listed")
		}
	})
}

func TestOfTwoRunsOfANodeTheNewerCounts(t *testing.T) {
	withTwoNodes(t, func(t *testing.T, _ *MemoryNetwork, a, _ *Cluster) {
		a.nodeAlive("b again", Info{Name: "b", Weight: 7, Started: time.Now()})
		if peers := a.View().Peers; len(peers) != 2 || peers[1].Weight != 7 {
			t.Errorf("got %+v", peers[1:])
		}
	})
}
