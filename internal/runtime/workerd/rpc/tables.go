package rpc

import (
	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/std/capnp/rpc"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

// This file keeps the four tables of Cap'n Proto's protocol for each session. A
// session is over when they are empty. The caller's numbers pass unchanged; those
// of the callees could collide, and get new ones. The caller holds the Mux's lock throughout.

type side int

const (
	caller side = iota
	callee
)

func (s side) other() side { return 1 - s }

type kind int

const (
	question kind = iota
	export
)

// name is a number in one of the tables.
type name struct {
	owner side
	kind  kind
	id    uint32
}

// entry is a question or an export.
type entry struct {
	session *Session
	// names is what each side calls it.
	names [2]name

	references uint32
	promise    bool // an export that is not yet resolved

	returned, finished bool
	dropResults        bool
	params, results    []*entry // the exports that they held
}

// find looks up a number that a side used. The session may be nil for the caller.
func (m *Mux) find(from side, s *Session, n name) *entry {
	if from == caller {
		return m.entries[n]
	}
	return s.entries[n]
}

// add finds or makes the entry for a number that its owner used.
func (m *Mux) add(s *Session, n name) *entry {
	e := s.entries[n]
	if e == nil {
		e = &entry{session: s, names: [2]name{n, n}}
		for n.owner == callee {
			// Numbers with the top bit have a meaning of their own.
			m.serial = m.serial%(1<<31-1) + 1
			e.names[caller].id = m.serial
			if m.entries[e.names[caller]] == nil {
				break
			}
		}
		s.entries[n] = e
		m.entries[e.names[caller]] = e
	}
	return e
}

func (m *Mux) drop(e *entry) {
	if e.session.entries[e.names[callee]] == e {
		delete(e.session.entries, e.names[callee])
	}
	if m.entries[e.names[caller]] == e {
		delete(m.entries, e.names[caller])
	}
}

func (m *Mux) release(count uint32, exports ...*entry) {
	for _, e := range exports {
		e.references -= min(count, e.references)
		if e.references == 0 {
			m.drop(e)
		}
	}
}

func (m *Mux) settle(q *entry) {
	if q.returned && q.finished {
		m.drop(q)
		if q.dropResults {
			m.release(1, q.results...)
		}
	}
}

// renumber rewrites a number of the receiver's for the receiver, and returns its entry.
func (m *Mux) renumber(from side, s *Session, k kind, id uint32, set func(uint32)) *entry {
	e := m.find(from, s, name{from.other(), k, id})
	if e != nil {
		set(e.names[from.other()].id)
	}
	return e
}

// own is renumber for a number of the sender's.
func (m *Mux) own(from side, s *Session, k kind, id uint32, set func(uint32)) *entry {
	e := m.find(from, s, name{from, k, id})
	if e != nil {
		set(e.names[from.other()].id)
	}
	return e
}

func (m *Mux) target(from side, s *Session, t rpc.MessageTarget) *entry {
	if !t.IsValid() {
		return nil
	}
	if t.Which() == rpc.MessageTarget_Which_importedCap {
		return m.renumber(from, s, export, t.ImportedCap(), t.SetImportedCap)
	}
	answer, _ := t.PromisedAnswer()
	return m.own(from, s, question, answer.QuestionId(), answer.SetQuestionId)
}

// capability rewrites a descriptor, and returns the export that it adds a reference to.
func (m *Mux) capability(from side, s *Session, d rpc.CapDescriptor) *entry {
	var e *entry
	switch d.Which() {
	case rpc.CapDescriptor_Which_none:
		return nil
	case rpc.CapDescriptor_Which_senderHosted:
		e = m.add(s, name{from, export, d.SenderHosted()})
		d.SetSenderHosted(e.names[from.other()].id)
		e.references++
		return e
	case rpc.CapDescriptor_Which_senderPromise:
		e = m.add(s, name{from, export, d.SenderPromise()})
		d.SetSenderPromise(e.names[from.other()].id)
		e.promise = e.promise || e.references == 0
		e.references++
		return e
	case rpc.CapDescriptor_Which_receiverHosted:
		e = m.renumber(from, s, export, d.ReceiverHosted(), d.SetReceiverHosted)
	case rpc.CapDescriptor_Which_receiverAnswer:
		answer, _ := d.ReceiverAnswer()
		e = m.own(from, s, question, answer.QuestionId(), answer.SetQuestionId)
	}
	if e == nil || e.session != s {
		d.SetNone()
	}
	return nil
}

func (m *Mux) payload(from side, s *Session, p rpc.Payload) (exports []*entry) {
	table, _ := p.CapTable()
	for i := range table.Len() {
		if e := m.capability(from, s, table.At(i)); e != nil {
			exports = append(exports, e)
		}
	}
	return exports
}

// book records a message and rewrites it for its receiver. It returns the
// message's session, or nil if the message is about something that is gone.
func (m *Mux) book(from side, s *Session, message rpc.Message) (*Session, error) {
	var e *entry
	switch message.Which() {
	case rpc.Message_Which_call:
		return m.bookCall(from, s, message), nil
	case rpc.Message_Which_return:
		e = m.bookReturn(from, s, message)
	case rpc.Message_Which_resolve:
		e = m.bookResolve(from, s, message)
	case rpc.Message_Which_finish:
		finish, _ := message.Finish()
		if from == caller {
			delete(m.roots, finish.QuestionId())
		}
		e = m.own(from, s, question, finish.QuestionId(), finish.SetQuestionId)
		if e != nil {
			e.finished = true
			e.dropResults = finish.ReleaseResultCaps()
			m.settle(e)
		}
	case rpc.Message_Which_release:
		release, _ := message.Release()
		e = m.renumber(from, s, export, release.Id(), release.SetId)
		if e != nil {
			m.release(release.ReferenceCount(), e)
		}
	case rpc.Message_Which_disembargo:
		disembargo, _ := message.Disembargo()
		target, _ := disembargo.Target()
		e = m.target(from, s, target)
	default:
		return nil, errMalformed
	}
	if e == nil {
		return nil, nil
	}
	return e.session, nil
}

// rootExport is the bootstrap capability, on every connection. A call of it begins a session.
const rootExport = 0

func (m *Mux) bootstrap(message rpc.Message) {
	bootstrap, _ := message.Bootstrap()
	m.roots[bootstrap.QuestionId()] = true
	m.send(caller, nil, build(func(answer rpc.Message) {
		ret, _ := answer.NewReturn()
		ret.SetAnswerId(bootstrap.QuestionId())
		results, _ := ret.NewResults()
		_ = results.SetContent(capnp.NewInterface(results.Segment(), 0).ToPtr())
		table, _ := results.NewCapTable(1)
		table.At(0).SetSenderHosted(rootExport)
	}))
}

func (m *Mux) isRoot(t rpc.MessageTarget) bool {
	if t.Which() == rpc.MessageTarget_Which_importedCap {
		return t.IsValid() && t.ImportedCap() == rootExport
	}
	answer, _ := t.PromisedAnswer()
	return m.roots[answer.QuestionId()]
}

func (m *Mux) bookCall(from side, s *Session, message rpc.Message) *Session {
	call, _ := message.Call()
	target, _ := call.Target()
	if from == caller && m.isRoot(target) {
		s = m.newSession()
		target.SetImportedCap(rootExport)
	} else if e := m.target(from, s, target); e != nil {
		s = e.session
	} else if from == caller {
		s = m.orphan()
	} else {
		m.fail(s, &fault.Fault{Message: "The Worker called something that it had released."})
		return nil
	}
	q := m.add(s, name{from, question, call.QuestionId()})
	call.SetQuestionId(q.names[from.other()].id)
	params, _ := call.Params()
	q.params = m.payload(from, s, params)
	q.returned = call.OnlyPromisePipeline()
	return s
}

func (m *Mux) bookReturn(from side, s *Session, message rpc.Message) *entry {
	ret, _ := message.Return()
	q := m.renumber(from, s, question, ret.AnswerId(), ret.SetAnswerId)
	if q == nil {
		return nil
	}
	// With a Finish for every question, no call can name one that is forgotten here.
	ret.SetNoFinishNeeded(false)
	switch ret.Which() {
	case rpc.Return_Which_results:
		results, _ := ret.Results()
		q.results = m.payload(from, q.session, results)
	case rpc.Return_Which_takeFromOtherQuestion:
		m.own(from, s, question, ret.TakeFromOtherQuestion(), ret.SetTakeFromOtherQuestion)
	}
	if ret.ReleaseParamCaps() {
		m.release(1, q.params...)
	}
	q.returned = true
	q.params = nil
	m.settle(q)
	return q
}

func (m *Mux) bookResolve(from side, s *Session, message rpc.Message) *entry {
	resolve, _ := message.Resolve()
	e := m.own(from, s, export, resolve.PromiseId(), resolve.SetPromiseId)
	if e != nil {
		e.promise = false
	}
	if resolve.Which() != rpc.Resolve_Which_cap {
		return e
	}
	switch d, _ := resolve.Cap(); {
	case e != nil:
		m.capability(from, e.session, d)
	case d.Which() == rpc.CapDescriptor_Which_senderHosted: // It crossed with the promise's release.
		m.send(from, s, releaseFrame(d.SenderHosted(), 1))
	case d.Which() == rpc.CapDescriptor_Which_senderPromise:
		m.send(from, s, releaseFrame(d.SenderPromise(), 1))
	}
	return e
}

func releaseFrame(id, count uint32) []byte {
	return build(func(message rpc.Message) {
		release, _ := message.NewRelease()
		release.SetId(id)
		release.SetReferenceCount(count)
	})
}

// standIn does for a session that has failed what its callee would, if every call threw.
func (m *Mux) standIn(s *Session) {
	for n, e := range s.entries {
		id := e.names[caller].id
		switch {
		case n.kind == question && n.owner == caller && !e.returned:
			m.send(caller, s, build(func(message rpc.Message) {
				ret, _ := message.NewReturn()
				ret.SetAnswerId(id)
				ret.SetReleaseParamCaps(false)
				exception, _ := ret.NewException()
				throw(exception, s.failure)
			}))
			e.returned = true
			m.settle(e)
		case n.kind == question && n.owner == callee && !e.finished:
			m.send(caller, s, build(func(message rpc.Message) {
				finish, _ := message.NewFinish()
				finish.SetQuestionId(id)
				finish.SetReleaseResultCaps(!e.returned)
			}))
			e.finished = true
			e.dropResults = !e.returned
			m.settle(e)
		case n.kind == export && n.owner == caller:
			m.send(caller, s, releaseFrame(id, e.references))
			m.release(e.references, e)
		case n.kind == export && e.promise:
			m.send(caller, s, build(func(message rpc.Message) {
				resolve, _ := message.NewResolve()
				resolve.SetPromiseId(id)
				exception, _ := resolve.NewException()
				throw(exception, s.failure)
			}))
			e.promise = false
		}
	}
}
