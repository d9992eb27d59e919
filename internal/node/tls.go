package node

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/store/fsync"
)

const reloadCertificatesEvery = 10 * time.Second

func (n *Node) tlsConfig() (*tls.Config, error) {
	files, err := certs.LoadFiles(n.TLSCert)
	if err != nil {
		return nil, err
	}
	authority, err := certs.NewAuthority(n.key)
	if err != nil {
		return nil, err
	}
	// While the key is rotated, nodes that have restarted since have another CA.
	var trusted []byte
	for _, key := range n.key.All() {
		each, err := certs.NewAuthority(key)
		if err != nil {
			return nil, err
		}
		trusted = append(trusted, each.PEM()...)
	}
	n.CAFile = n.data.path(caFile)
	if err := fsync.WriteFile(n.CAFile, bytes.NewReader(trusted)); err != nil {
		return nil, err
	}
	last := ""
	n.every(reloadCertificatesEvery, func(context.Context) {
		if err := files.Reload(); err != nil && err.Error() != last {
			last = err.Error()
			n.log.Error("keeping the certificates that were loaded before", "error", err)
		}
	})
	if n.ACME != "" {
		n.edge.ACME, err = certs.NewACME(certs.ACMEConfig{
			Email: n.ACME, Directory: n.ACMEDirectory, Root: n.ACMERoot, Store: n.store, Key: n.key, Log: n.log,
			Plain: n.visitors.Addr().(*net.TCPAddr), Secure: n.secure.Addr().(*net.TCPAddr),
			Known: func(host string) bool { return slices.Contains(n.ACMEHosts, host) || n.edge.Names(host) },
		})
		if err != nil {
			return nil, err
		}
		n.onClose(func(context.Context) { n.edge.ACME.Close() })
	}
	return n.edge.TLSConfig(files, authority), nil
}
