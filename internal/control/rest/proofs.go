package rest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const lookUpTimeout = 5 * time.Second

// updateWithProofs makes an edit, and looks up each proof that the edit turns out to need. DNS is asked
// between tries, so that a slow name server holds up no other edit.
func (s *Server) updateWithProofs(ctx context.Context, edit func(*catalog.Tx) error) error {
	var proofs []catalog.Proof
	for {
		err := s.config.Catalog.Update(ctx, func(tx *catalog.Tx) error {
			tx.Proofs = proofs
			return edit(tx)
		})
		unproved, ok := errors.AsType[*catalog.UnprovedError](err)
		if !ok {
			return err
		}
		values, lookUpErr := s.lookUpTXT(ctx, unproved.Name)
		if failure, ok := errors.AsType[*net.DNSError](lookUpErr); ok && !failure.IsNotFound {
			// The failure names the node's name server, which a tenant need not know.
			s.config.Log.Warn("looking up a zone's proof", "error", failure)
			return fmt.Errorf("%w. Just now, DNS gave no answer", err)
		}
		if !slices.Contains(values, unproved.Value) {
			return err
		}
		proofs = append(proofs, unproved.Proof)
	}
}

func (s *Server) lookUpTXT(ctx context.Context, name string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	// Without the dot, the resolver would also try the name below this machine's own domains.
	return s.config.Resolver.LookupTXT(ctx, name+".")
}
