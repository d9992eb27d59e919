package e2e

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/registers.js
var registersWorker string

// Those that begin with D are D1 databases, and the others Durable Objects.
var registers = []string{"a", "b", "c", "d", "D1", "D2"}

type registerState struct{ Version, Value int64 }

type registerCall struct {
	register string
	write    bool
	value    int64
}

var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byRegister := map[string][]porcupine.Operation{}
		for _, op := range history {
			name := op.Input.(registerCall).register
			byRegister[name] = append(byRegister[name], op)
		}
		return slices.Collect(maps.Values(byRegister))
	},
	Init: func() any { return registerState{} },
	Step: func(state, input, output any) (bool, any) {
		if call := input.(registerCall); call.write {
			state = registerState{state.(registerState).Version + 1, call.value}
		}
		return output == state, state
	},
}

// history records calls to the registers.
type history struct {
	t      *testing.T
	c      *testbed.Cluster
	began  time.Time
	serial atomic.Int64

	mu      sync.Mutex
	done    []porcupine.Operation
	unknown []porcupine.Operation // writes that got no answer
}

func deployRegisters(c *testbed.Cluster, pairs ...any) error {
	return c.Live().API.Deploy(context.Background(), "registers", testbed.Metadata(append(pairs, "bindings", bindings(
		object{"type": "durable_object_namespace", "name": "REGISTERS", "class_name": "Register"},
		object{"type": "d1", "name": "D1", "id": "one"}, object{"type": "d1", "name": "D2", "id": "two"}))...), testbed.Module(registersWorker))
}

func newHistory(t *testing.T, c *testbed.Cluster) *history {
	create(c, "d1/database", object{"name": "one"})
	create(c, "d1/database", object{"name": "two"})
	must(t, deployRegisters(c, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Register"}}))
	return &history{t: t, c: c, began: time.Now()}
}

var impatient = &http.Client{Transport: testbed.Visitor.Transport, Timeout: 4 * time.Second}

func askRegister(visitor *http.Client, n *testbed.Node, register, operation string, value int64) (reply testbed.Reply, states []registerState, ok bool) {
	reply = testbed.Send(visitor, n.Request(http.MethodPost, fmt.Sprint("registers/", register, "/", operation, "/", value), nil))
	ok = reply.Err == nil && reply.Status == http.StatusOK && json.Unmarshal([]byte(reply.Body), &states) == nil
	return reply, states, ok
}

// call reads, writes, or drops a write, and reports whether it was soon answered.
func (h *history) call(n *testbed.Node, register, operation string) bool {
	_, ok := h.record(impatient, n, register, operation)
	return ok
}

func (h *history) record(visitor *http.Client, n *testbed.Node, register, operation string) (testbed.Reply, bool) {
	input := registerCall{register, operation != "read", h.serial.Add(1)}
	op := porcupine.Operation{Input: input, Call: int64(time.Since(h.began))}
	reply, states, ok := askRegister(visitor, n, register, operation, input.value)
	op.Return = int64(time.Since(h.began))
	op.Output = append(states, registerState{})[0]
	h.mu.Lock()
	defer h.mu.Unlock()
	if ok {
		h.done = append(h.done, op)
	} else if input.write {
		h.unknown = append(h.unknown, op)
	}
	return reply, ok
}

// verdict returns the acknowledged writes that are gone, and whether the history is
// linearizable. What the registers hold at the end tells which unanswered writes happened.
func (h *history) verdict() (lost int, linearizable bool) {
	kept := map[int64]registerState{}
	ops := h.done
	for _, register := range registers {
		eventually(h.t, register+" answers", func() bool {
			began := int64(time.Since(h.began))
			_, states, ok := askRegister(impatient, h.c.Live(), register, "all", 1)
			for _, state := range states {
				kept[state.Value] = state
			}
			last := append([]registerState{{}}, states...)
			if ok {
				ops = append(ops, porcupine.Operation{Input: registerCall{register: register}, Call: began, Return: int64(time.Since(h.began)), Output: last[len(states)]})
			}
			return ok
		})
	}
	for _, op := range h.done {
		if call := op.Input.(registerCall); call.write && kept[call.value] != op.Output {
			lost++
		}
	}
	for _, op := range h.unknown {
		if state, happened := kept[op.Input.(registerCall).value]; happened {
			op.Output = state
			op.Return = math.MaxInt64
			ops = append(ops, op)
		}
	}
	h.t.Logf("%d calls were answered; %d writes were not, and %d of those happened", len(h.done), len(h.unknown), len(ops)-len(h.done)-len(registers))
	return lost, isLinearizable(ops)
}

// isLinearizable needs no search, since each answer has a version, which says where in the order its
// call belongs. A general checker runs out of memory on the hundreds of calls that overlap during a fault.
func isLinearizable(history []porcupine.Operation) bool {
	// Version n's write comes before its reads, and those in any order.
	place := func(op porcupine.Operation) int64 {
		if op.Input.(registerCall).write {
			return 2 * op.Output.(registerState).Version
		}
		return 2*op.Output.(registerState).Version + 1
	}
	for _, ops := range registerModel.Partition(history) {
		slices.SortFunc(ops, func(a, b porcupine.Operation) int {
			return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a.Call, b.Call))
		})
		state := registerModel.Init()
		now := int64(0)
		for _, op := range ops {
			var fits bool
			fits, state = registerModel.Step(state, op.Input, op.Output)
			now = max(now, op.Call)
			if !fits || op.Return < now {
				return false
			}
		}
	}
	return true
}

func TestTheCheckAgreesWithAGeneralOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	verdicts := map[bool]int{}
	for range 5000 {
		var ops []porcupine.Operation
		states := []registerState{{}}
		for i := range int64(7) {
			call := registerCall{write: random.IntN(2) == 0, value: i}
			if call.write {
				states = append(states, registerState{int64(len(states)), i})
			}
			answer := states[len(states)-1]
			if random.IntN(8) == 0 {
				answer = states[random.IntN(len(states))]
			}
			began := 10*i + random.Int64N(25)
			ops = append(ops, porcupine.Operation{Input: call, Output: answer, Call: began, Return: began + random.Int64N(25)})
		}
		want := porcupine.CheckOperations(registerModel, ops)
		if isLinearizable(ops) != want {
			t.Fatalf("linearizable should be %t: %+v", want, ops)
		}
		verdicts[want]++
	}
	equal(t, "both verdicts are common", min(verdicts[true], verdicts[false]) > 1000, true)
}

func (h *history) expectWhole() {
	lost, linearizable := h.verdict()
	equal(h.t, "acknowledged writes that were lost", lost, 0)
	equal(h.t, "linearizable", linearizable, true)
}

// recover waits until every register takes a write through every node.
func (h *history) recover() {
	h.t.Helper()
	deadline := time.Now().Add(time.Minute)
	var calls sync.WaitGroup
	for _, n := range h.c.Nodes {
		for _, register := range registers {
			calls.Go(func() {
				for reply, ok := h.record(impatient, n, register, "write"); !ok; reply, ok = h.record(impatient, n, register, "write") {
					if time.Now().After(deadline) {
						h.t.Errorf("%s takes no write through %s: %v", register, n.Name, reply)
						return
					}
					time.Sleep(100 * time.Millisecond)
				}
			})
		}
	}
	calls.Wait()
	if h.t.Failed() {
		h.t.FailNow()
	}
}

func TestTheCheckFindsADroppedWrite(t *testing.T) {
	t.Parallel()
	for _, register := range []string{"a", "D1"} {
		h := newHistory(t, testbed.NewCluster(t).Grow(1))
		for _, operation := range []string{"write", "read", "drop", "read", "write"} {
			equal(t, operation+" is answered", h.call(h.c.Nodes[0], register, operation), true)
		}
		lost, linearizable := h.verdict()
		equal(t, "lost", lost, 1)
		equal(t, "linearizable", linearizable, false)
	}
}
