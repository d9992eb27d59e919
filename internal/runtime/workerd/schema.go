package workerd

import (
	"errors"
	"io"

	"capnproto.org/go/capnp/v3"
)

// This file lays out the few structs of workerd.capnp that Hearth writes.
// Cap'n Proto never moves a field, so the positions hold for later versions.
// `capnp compile -ocapnp workerd.capnp` prints them.

// record is a Cap'n Proto struct with one word of data.
type record struct {
	// data is the data word in 16-bit parts. A union's tag is the first.
	data [4]uint16
	// pointers holds, by position: string or text, data, []string, record, []record, or nil.
	pointers []any
}

type (
	text []byte
	data []byte
)

// Tags of unions.
const (
	serviceWorker   = 1
	serviceNetwork  = 2
	serviceExternal = 3
	serviceDisk     = 4
	serviceBucket   = 5
	serviceAssets   = 6

	workerModules = 0

	moduleES       = 0
	moduleCommonJS = 1
	moduleText     = 2
	moduleData     = 3
	moduleWasm     = 4
	moduleJSON     = 5
	moduleBundled  = 9

	bindingText    = 2
	bindingData    = 3
	bindingJSON    = 4
	bindingService = 7
	bindingClass   = 8
	bindingKV      = 9
	bindingR2      = 10
	bindingWrapped = 12
	bindingQueue   = 13
)

func fields(pointers ...any) record { return record{pointers: pointers} }

func variant(tag uint16, pointers ...any) record { return record{[4]uint16{tag}, pointers} }

func designator(service, entrypoint string) record {
	if entrypoint == "" {
		return fields(service)
	}
	return fields(service, entrypoint)
}

func httpSocket(name string, options, service record) record {
	return fields(name, nil, options, nil, service)
}

func rootConfig(services, sockets []record, v8Flags []string, extensionModules []record, cluster any) record {
	const structuredLogging = 1
	return record{[4]uint16{structuredLogging}, []any{services, sockets, v8Flags, []record{fields(extensionModules)}, nil, nil, cluster}}
}

func (r record) size() capnp.ObjectSize {
	return capnp.ObjectSize{DataSize: 8, PointerCount: uint16(len(r.pointers))}
}

// encode writes the record as the root of a message.
func (r record) encode(w io.Writer) error {
	message, segment, err := capnp.NewMessage(capnp.MultiSegment(nil))
	if err != nil {
		return err
	}
	root, err := capnp.NewRootStruct(segment, r.size())
	if err == nil {
		err = r.fill(root)
	}
	if err == nil {
		err = capnp.NewEncoder(w).Encode(message)
	}
	return err
}

func (r record) fill(s capnp.Struct) error {
	for i, part := range r.data {
		s.SetUint16(capnp.DataOffset(2*i), part)
	}
	for i, value := range r.pointers {
		pointer, err := allocate(s.Segment(), value)
		if err == nil {
			err = s.SetPtr(uint16(i), pointer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func allocate(segment *capnp.Segment, value any) (capnp.Ptr, error) {
	switch v := value.(type) {
	case string:
		return allocate(segment, text(v))
	case text:
		list, err := capnp.NewTextFromBytes(segment, v)
		return list.ToPtr(), err
	case data:
		list, err := capnp.NewData(segment, v)
		return list.ToPtr(), err
	case []string:
		list, err := capnp.NewTextList(segment, int32(len(v)))
		for i := 0; i < len(v) && err == nil; i++ {
			err = list.Set(i, v[i])
		}
		return list.ToPtr(), err
	case record:
		s, err := capnp.NewStruct(segment, v.size())
		if err == nil {
			err = v.fill(s)
		}
		return s.ToPtr(), err
	case []record:
		size := record{}.size()
		for _, r := range v {
			size.PointerCount = max(size.PointerCount, r.size().PointerCount)
		}
		list, err := capnp.NewCompositeList(segment, size, int32(len(v)))
		for i := 0; i < len(v) && err == nil; i++ {
			err = v[i].fill(list.Struct(i))
		}
		return list.ToPtr(), err
	case nil:
		return capnp.Ptr{}, nil
	}
	return capnp.Ptr{}, errors.New("engine: a config field has a type that cannot be encoded")
}
