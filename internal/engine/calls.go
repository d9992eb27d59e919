package engine

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/h1"
)

// ViaHeader tells which API of the runtime made a call. workerd sets it over any that Worker code gave.
const (
	ViaHeader = "Hearth-Via"
	ViaFetch  = "fetch"
	ViaCache  = "cache"
)

// callService sends calls to the node, with whole URLs in their request lines.
func callService(via, socket string) record {
	const proxyStyle = 1
	options := variant(proxyStyle, nil, CFHeader, []record{fields(ViaHeader, via)})
	return variant(serviceExternal, via, fields("unix:"+socket, options))
}

// Answer gives the process's calls to a handler, until the process ends.
func (p *Process) Answer(handler http.Handler, log *slog.Logger) {
	// The idle limit is above workerd's own, so that workerd is the one to close.
	server := &h1.Server{Handler: handler, Log: log, MaxHead: 256 << 10, IdleFor: time.Minute}
	server.Serve(p.calls)
	over, cancel := context.WithCancel(context.Background())
	cancel()
	server.Shutdown(over)
	<-p.done
}
