package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/edge"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/edge/hostnames"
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
	n.certFiles = files
	if n.ACME != "" {
		if err := n.buildACME(); err != nil {
			return nil, err
		}
	}
	n.metrics.MustRegister(certs.Ending{Catalog: n.catalog, Files: files, ACME: n.edge.ACME})
	return n.edge.TLSConfig(files, n.uploads, authority), nil
}

func (n *Node) subjects() edge.Subjects {
	return edge.Subjects{Edge: n.edge, Listed: n.ACMEHosts, Wildcards: n.ACMEDNS != ""}
}

func (n *Node) buildACME() (err error) {
	config := certs.ACMEConfig{
		Email:     n.ACME,
		Directory: n.ACMEDirectory,
		Root:      n.ACMERoot,
		Limits:    n.orderLimits(),
		Plain:     n.visitors.Addr().(*net.TCPAddr),
		Secure:    n.secure.Addr().(*net.TCPAddr),
		SubjectOf: n.subjects().Of,
		Files:     n.certFiles,
		Catalog:   n.catalog,
		Store:     n.store,
		Key:       n.key,
		Log:       n.log,
	}
	if n.ACMEDNS != "" {
		if config.DNS, err = certs.NewDNSSolver(n.ACMEDNS, n.ACMEDNSKey, n.DNSResolver); err != nil {
			return err
		}
	}
	if n.edge.ACME, err = certs.NewACME(config); err != nil {
		return err
	}
	n.onClose(func(context.Context) { n.edge.ACME.Close() })
	return nil
}

// orderLimits are those that Let's Encrypt publishes, if that is the CA, unless the operator gives others.
func (c *Config) orderLimits() catalog.OrderLimits {
	var published catalog.OrderLimits
	if c.ACMEDirectory == certmagic.LetsEncryptProductionCA {
		published = catalog.OrderLimits{Orders: 300, PerDomain: 50}
	}
	return catalog.OrderLimits{Orders: cmp.Or(c.ACMEOrders, published.Orders), PerDomain: cmp.Or(c.ACMEPerDomain, published.PerDomain)}
}

func (n *Node) certificateSweeper() certs.Sweeper {
	return certs.Sweeper{Catalog: n.catalog, Store: n.store, Log: n.log, ACME: n.edge.ACME}
}

// keepHostnames proves custom hostnames, and orders and deletes certificates, while that is this node's turn.
func (n *Node) keepHostnames() {
	prover := hostnames.NewProver(n.catalog, hostnames.Finder{Resolver: n.resolver(), Fetch: n.calls.Origins.Do}, n.log)
	n.onClose(func(context.Context) { prover.Close() })
	n.everyInTurn(hostnames.PassEvery, func(context.Context) { prover.Pass() })
	n.everyInTurn(certs.SweepEvery, func(ctx context.Context) { n.logFailure("deleting certificates", n.certificateSweeper().Sweep(ctx)) })
	if n.edge.ACME != nil {
		n.everyInTurn(certs.KeepEvery, func(context.Context) { n.edge.ACME.Keep(n.subjects().Ahead()) })
	}
}
