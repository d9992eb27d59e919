package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const (
	// KeepEvery is how often Keep should be called.
	KeepEvery = time.Second

	ordersAtOnce          = 32
	ordersAtOnceInAccount = 4
	// ordersInAPass bounds what an account's loop takes on, so that a new name does not wait behind many old ones.
	ordersInAPass = 64
	// passLife is the longest between two passes over a catalog that does not change.
	passLife = 10 * time.Second
)

// pass is a look through the catalog for orders that are due.
type pass struct {
	snapshot *catalog.Snapshot
	at       time.Time
}

// Keep begins the orders that no handshake should wait for: renewals, the first for each
// custom hostname, and those for the given subjects. One node at a time should call it.
func (a *ACME) Keep(subjects []string) {
	now := pass{a.config.Catalog.Snapshot(), time.Now()}
	if now.snapshot == a.lastPass.snapshot && now.at.Sub(a.lastPass.at) < passLife {
		return
	}
	a.lastPass = now
	byAccount := map[string][]catalog.Order{}
	for _, subject := range slices.Concat(subjects, now.snapshot.SubjectsToOrder(a.config.Limits, now.at)) {
		order, isWanted := a.OrderFor(subject)
		if !isWanted || a.config.Files.Covers(subject) || len(byAccount[order.Account]) == ordersInAPass {
			continue
		}
		row := now.snapshot.Certificates.Get(order.Subject)
		if (row == nil || row.Issued.NeedsRenewal(now.at)) && !now.at.Before(now.snapshot.TurnOf(order)) {
			byAccount[order.Account] = append(byAccount[order.Account], order)
		}
	}
	for account, orders := range byAccount {
		a.byAccount.Go(account, func(context.Context) {
			parallel.UpTo(ordersAtOnceInAccount, orders, func(order catalog.Order) {
				<-a.bySubject.Go(order.Subject, func(ctx context.Context) { a.order(ctx, order) })
			})
		})
	}
}

// orderForVisitor is order for a name that Keep may not know. So if the order must wait, it leaves a record of why.
func (a *ACME) orderForVisitor(ctx context.Context, order catalog.Order) {
	snapshot := a.config.Catalog.Snapshot()
	if turn := snapshot.TurnOf(order); snapshot.Certificates.Get(order.Subject) == nil && time.Now().Before(turn) {
		a.record(ctx, order, nil, fmt.Errorf("the CA's rate limits allow no order before %s", turn.UTC().Format(time.RFC3339)))
		return
	}
	a.order(ctx, order)
}

// order tries once, if it is the order's turn.
func (a *ACME) order(ctx context.Context, order catalog.Order) {
	snapshot := a.config.Catalog.Snapshot()
	if time.Now().Before(snapshot.TurnOf(order)) {
		return
	}
	if strings.Contains(order.Subject, "_") {
		if snapshot.Certificates.Get(order.Subject) == nil {
			a.record(ctx, order, nil, errors.New("no CA signs a name that has an underscore. Rename it, or cover it with a wildcard certificate"))
		}
		return
	}
	err := a.forgetIfLost(ctx, order)
	if err == nil {
		err = a.config.Catalog.Update(ctx, func(tx *catalog.Tx) error { return tx.BeginOrder(order) })
	}
	if err != nil {
		if !errors.Is(err, catalog.ErrNotItsTurn) && ctx.Err() == nil {
			a.config.Log.Warn("cannot begin a certificate's order", "subject", order.Subject, "error", err)
		}
		return
	}
	leaf, err := a.obtain(ctx, order.Subject)
	a.record(context.WithoutCancel(ctx), order, leaf, err)
}

// forgetIfLost makes an order a first one, which is paced, if the store lacks the certificate that the catalog
// names. That happens when the cluster changes its CA, or loses its key.
func (a *ACME) forgetIfLost(ctx context.Context, order catalog.Order) error {
	row := a.config.Catalog.Snapshot().Certificates.Get(order.Subject)
	if row == nil || row.Issued.Serial == "" {
		return nil
	}
	if _, err := a.storage.Load(ctx, certmagic.StorageKeys.SiteCert(a.issuer.IssuerKey(), order.Subject)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return a.config.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		tx.ForgetIssued(order, row.Issued.Serial)
		return nil
	})
}

func (a *ACME) obtain(ctx context.Context, subject string) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, catalog.OrderTime-10*time.Second)
	defer cancel()
	config := a.exact
	if isWildcard(subject) {
		config = a.wildcard
	}
	// This gets a first certificate too, and does nothing if the store has a fresh one.
	if err := config.RenewCertSync(ctx, subject, false); err != nil {
		return nil, err
	}
	leaf, err := a.load(ctx, subject)
	if err == nil && describe(leaf.Leaf).NeedsRenewal(time.Now()) {
		err = errors.New("the new certificate is near its end already. Check this node's clock")
	}
	return leaf, err
}

// record puts in the catalog the certificate that a subject has, or else why it has none.
func (a *ACME) record(ctx context.Context, order catalog.Order, leaf *tls.Certificate, failure error) {
	if failure != nil {
		a.config.Log.Warn("cannot get a certificate", "subject", order.Subject, "error", failure)
	}
	err := a.config.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		if failure != nil {
			tx.FailOrder(order, problemOf(failure))
		} else {
			tx.RecordIssued(order, describe(leaf.Leaf))
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		a.config.Log.Warn("cannot record a certificate's order", "subject", order.Subject, "error", err)
	}
}

// problemOf is what a name's account is told of a failure.
func problemOf(failure error) string {
	if problem, isCAs := errors.AsType[acme.Problem](failure); isCAs {
		return fmt.Sprintf("the CA says: %.500s", problem.Detail)
	}
	// Other causes can name the operator's servers, and the log has those.
	if errors.Unwrap(failure) != nil {
		return "the order failed inside the cluster, or on the way to the CA. The operator's log has the cause"
	}
	return failure.Error()
}
