package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// onTime is less than the 5 s that workerd takes to adopt an alarm after its start.
const onTime = 4000 // ms

func TestSleepingWorkersWakeOnTime(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--sleep-after", "1s", "--drain-delay", "0s").Grow(3)
	n := c.Nodes[0]
	deployStored(c)
	consume(c, "jobs", object{"settings": object{"max_wait_time_ms": 0}})
	deployCounters(c, "counters", true)
	began := time.Now()
	n.Expect("counters/a/arm/32000", "armed")
	n.Expect("counters/b/arm/62000", "armed")
	n.Expect("app/delay/62", `"sent"`)
	asleep := func() bool { return c.Hosts("counters")+c.Hosts(testbed.Storage) == 0 }
	eventually(t, "both sleep", asleep)
	var requests float64
	eventually(t, "they ask the store nothing for 6 s", func() bool {
		requests = c.Sum("gateway_requests_total")
		time.Sleep(6 * time.Second)
		return asleep() && c.Sum("gateway_requests_total") == requests
	})
	equal(t, "quiet before the first alarm", time.Since(began) < 32*time.Second, true)
	rung := func(times int) func() bool {
		return func() bool {
			return strings.Count(c.Nodes[0].Output()+c.Nodes[1].Output()+c.Nodes[2].Output(), "the alarm rang") == times
		}
	}
	eventually(t, "the first alarm rings", rung(1))
	n.Expect("counters/a/add/0", "0") // Its write has then reached the store.

	for _, n := range c.Nodes {
		n.Kill()
	}
	for _, n := range c.Nodes {
		n.Start()
	}
	eventually(t, "the second alarm rings", rung(1))
	for _, name := range []string{"a", "b"} {
		late, err := strconv.Atoi(n.Get("counters/" + name + "/late").Body)
		must(t, err)
		t.Logf("alarm %s was %d ms late", name, late)
		equal(t, "the alarm is on time", late > -50 && late < onTime, true)
	}
	var sent, after int
	eventually(t, "the message arrives", func() bool {
		_, err := fmt.Sscanf(fmt.Sprint(happened(t, n)), "[jobs %d try 1 after %d]", &sent, &after)
		return err == nil
	})
	equal(t, fmt.Sprint("the message is on time, after ", after), after >= 62_000 && after < 62_000+onTime, true)
}

func TestACronTickWakesItsWorkerOnce(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--sleep-after", "1s", "--drain-delay", "0s").Grow(2).Grow(1, "--datacenter", "far")
	n := c.Nodes[0]
	deployStored(c)
	schedule := func(crons ...string) error {
		var body []object
		for _, cron := range crons {
			body = append(body, object{"cron": cron})
		}
		return n.API.Call(t.Context(), http.MethodPut, "/accounts/{account}/workers/scripts/app/schedules", body, nil)
	}
	contains(t, schedule("61 * * * *"), `"61 * * * *"`, "minute")
	tick := time.Now().UTC().Add(90 * time.Second).Truncate(time.Minute)
	cron := fmt.Sprint(tick.Minute(), " * * * *")
	must(t, schedule(cron))
	for _, n := range c.Nodes {
		n.Stop()
	}
	for _, n := range c.Nodes {
		n.Start()
	}
	time.Sleep(time.Until(tick))
	eventually(t, "the tick starts its Worker", func() bool { return c.Instances("app") > 0 })
	time.Sleep(onTime * time.Millisecond)
	got := happened(t, n)
	equal(t, "ticks", len(got), 1)
	late, err := strconv.Atoi(strings.TrimPrefix(got[0], fmt.Sprint("cron ", cron, " ", tick.UnixMilli(), " after ")))
	must(t, err)
	equal(t, "the tick is on time: "+got[0], late < onTime, true)
}
