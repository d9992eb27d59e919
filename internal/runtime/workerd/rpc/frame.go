// Package rpc passes workerd's RPC between processes. workerd sends all of a
// Worker's calls over one Cap'n Proto connection. Each call begins a session
// that shares no capability with another, so a Mux can split them, and each can
// be routed like a request. Arguments and results are never decoded.
package rpc

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/std/capnp/rpc"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

const (
	// maxFrame is above the 32 MiB that workerd allows a call's arguments.
	maxFrame    = 48 << 20
	maxSegments = 512

	// targetInterface is the ID of JsRpcTarget in workerd's worker-interface.capnp.
	targetInterface = 0xa1a96525142a9d98
	// Tags in its CallParams.
	byPath      = 1
	getProperty = 1
)

var errMalformed = errors.New("a malformed RPC message")

// readFrame reads one message, with its segment table.
func readFrame(in *bufio.Reader) ([]byte, error) {
	head, err := in.Peek(4)
	if err != nil {
		return nil, err
	}
	segments := int(binary.LittleEndian.Uint32(head)) + 1
	if segments > maxSegments {
		return nil, errMalformed
	}
	size := tableSize(segments)
	if head, err = in.Peek(size); err != nil {
		return nil, errors.Join(io.ErrUnexpectedEOF, err)
	}
	for i := range segments {
		size += 8 * int(binary.LittleEndian.Uint32(head[4+4*i:]))
		if size > maxFrame {
			return nil, errMalformed
		}
	}
	frame := make([]byte, size)
	_, err = io.ReadFull(in, frame)
	return frame, err
}

// open reads a frame in place: setting a number in the message changes the frame.
func open(frame []byte) (rpc.Message, error) {
	message, _, err := capnp.NewMessage(arenaOf(frame))
	if err != nil {
		return rpc.Message{}, err
	}
	return rpc.ReadRootMessage(message)
}

// arenaOf takes a frame that readFrame or build has given. Nearly all have one segment, which needs no table.
func arenaOf(frame []byte) capnp.Arena {
	if binary.LittleEndian.Uint32(frame) == 0 {
		return capnp.SingleSegment(frame[tableSize(1):])
	}
	return capnp.MultiSegment(segmentsOf(frame))
}

func tableSize(segments int) int { return (4 + 4*segments + 7) &^ 7 }

// segmentsOf returns slices that cannot grow.
func segmentsOf(frame []byte) [][]byte {
	segments := make([][]byte, binary.LittleEndian.Uint32(frame)+1)
	start := tableSize(len(segments))
	for i := range segments {
		end := start + 8*int(binary.LittleEndian.Uint32(frame[4+4*i:]))
		segments[i] = frame[start:end:end]
		start = end
	}
	return segments
}

// build makes a small frame. Only running out of memory could fail it.
func build(fill func(rpc.Message)) []byte {
	message, segment := capnp.NewSingleSegmentMessage(nil)
	root, _ := rpc.NewRootMessage(segment)
	fill(root)
	frame, _ := message.Marshal()
	return frame
}

// throw fills in an exception that JavaScript gets as an Error with the fault's message.
func throw(e rpc.Exception, f *fault.Fault) {
	_ = e.SetReason("jsg.Error: " + f.Message)
	if f.Retryable {
		e.SetType(rpc.Exception_Type_disconnected)
	}
}

// Opening is the first call of a session.
type Opening struct {
	// Path leads to the method or the property.
	Path []string
	// Read is set for a property.
	Read bool
}

// callParams returns the parameters if the message is a call of a JavaScript method.
func callParams(m rpc.Message) (capnp.Struct, bool) {
	if m.Which() != rpc.Message_Which_call {
		return capnp.Struct{}, false
	}
	call, _ := m.Call()
	payload, _ := call.Params()
	content, _ := payload.Content()
	return content.Struct(), call.InterfaceId() == targetInterface && call.MethodId() == 0 &&
		content.Struct().Size().PointerCount > 0
}

// answers reports whether a frame is the return of a question.
func answers(frame []byte, question uint32) bool {
	message, err := open(frame)
	if err != nil || message.Which() != rpc.Message_Which_return {
		return false
	}
	ret, _ := message.Return()
	return ret.AnswerId() == question
}

func readOpening(params capnp.Struct) Opening {
	o := Opening{Read: params.Uint16(2) == getProperty}
	path, _ := params.Ptr(0)
	if params.Uint16(0) == byPath {
		names := capnp.TextList(path.List())
		for i := range min(names.Len(), 64) {
			name, _ := names.At(i)
			o.Path = append(o.Path, name)
		}
	} else {
		o.Path = []string{path.Text()}
	}
	return o
}

// withPath returns a copy of a call's frame, with another path to the method.
func withPath(frame []byte, path ...string) ([]byte, error) {
	// The frame's own segments cannot grow, so one is added that has room for the path.
	room := make([]byte, 0, (len(strings.Join(path, ""))+16*len(path)+64)&^7)
	message, _, err := capnp.NewMessage(capnp.MultiSegment(append(segmentsOf(frame), room)))
	if err != nil {
		return nil, err
	}
	root, err := rpc.ReadRootMessage(message)
	if err != nil {
		return nil, err
	}
	params, _ := callParams(root)
	names, err := capnp.NewTextList(params.Segment(), int32(len(path)))
	for i := 0; i < len(path) && err == nil; i++ {
		err = names.Set(i, path[i])
	}
	if err != nil {
		return nil, err
	}
	params.SetUint16(0, byPath)
	if err := params.SetPtr(0, names.ToPtr()); err != nil {
		return nil, err
	}
	return message.Marshal()
}
