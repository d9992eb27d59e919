package rpc

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"testing"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/std/capnp/rpc"
)

func openingCall(question uint32, path ...string) []byte {
	frame := build(func(message rpc.Message) {
		call, _ := message.NewCall()
		call.SetQuestionId(question)
		call.SetInterfaceId(targetInterface)
		target, _ := call.NewTarget()
		target.SetImportedCap(rootExport)
		payload, _ := call.NewParams()
		params, _ := capnp.NewStruct(call.Segment(), capnp.ObjectSize{DataSize: 8, PointerCount: 3})
		_ = payload.SetContent(params.ToPtr())
	})
	frame, _ = withPath(frame, path...)
	return frame
}

func returnsStub(question, export uint32) []byte {
	return build(func(message rpc.Message) {
		ret, _ := message.NewReturn()
		ret.SetAnswerId(question)
		results, _ := ret.NewResults()
		table, _ := results.NewCapTable(1)
		table.At(0).SetSenderHosted(export)
	})
}

func TestTwoCalleesMayUseOneNumber(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go Serve(far, bufio.NewReader(far), func(_ context.Context, s *Session) error {
		question := map[string]uint32{"a": 1, "b": 2}[s.Opening.Path[0]]
		err := s.Receive(bytes.NewReader(returnsStub(question, 7)))
		_, _ = io.Copy(io.Discard, s)
		return err
	})
	_, _ = near.Write(slices.Concat(openingCall(1, "a"), openingCall(2, "b")))
	in := bufio.NewReader(near)
	stubs := map[uint32]bool{}
	for range 2 {
		frame, _ := readFrame(in)
		message, _ := open(frame)
		ret, _ := message.Return()
		results, _ := ret.Results()
		table, _ := results.CapTable()
		stubs[table.At(0).SenderHosted()] = true
	}
	if len(stubs) != 2 || stubs[rootExport] {
		t.Fatalf("the caller got the stubs %v", stubs)
	}
}

// FuzzMux holds that no bytes from either side make the node panic or hang.
func FuzzMux(f *testing.F) {
	f.Add(slices.Concat(openingCall(1, "ticket", "method"), releaseFrame(1, 1)), returnsStub(1, 7))
	f.Add(build(func(m rpc.Message) { _, _ = m.NewBootstrap() }), openingCall(3, "back"))
	f.Fuzz(func(_ *testing.T, fromCaller, fromCallee []byte) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, near) }()
		Serve(far, bufio.NewReader(bytes.NewReader(fromCaller)), func(_ context.Context, s *Session) error {
			return s.Receive(bytes.NewReader(fromCallee))
		})
		pool := ConnPool{Dial: func() (net.Conn, *bufio.Reader, error) { return nil, nil, net.ErrClosed }}
		_, _ = pool.Begin(bytes.NewReader(fromCaller), "open", "{}")
	})
}
