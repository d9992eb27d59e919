package catalog

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
)

// This file has the state of the certificates that come from a CA, and says when one may be ordered.
// Since that is in the catalog, any node can order, and all keep to one pace.

// Issued describes a certificate.
type Issued struct {
	Serial  string    `json:"serial"`
	Issuer  string    `json:"issuer"`
	From    time.Time `json:"from"`
	Expires time.Time `json:"expires"`
}

// NeedsRenewal reports whether the certificate is well into the last third of its life, or is the zero Issued.
func (i Issued) NeedsRenewal(now time.Time) bool {
	return i.Expires.Sub(now) < i.Expires.Sub(i.From)/10*3
}

// Certificate is what became of the orders for a subject, which is a hostname or a wildcard.
type Certificate struct {
	Account string `json:"account"`
	// Issued is zero until an order has succeeded.
	Issued Issued `json:"issued,omitzero"`
	// Tries counts the orders since the last that succeeded, and Tried is when the last of them began.
	Tries int       `json:"tries,omitempty"`
	Tried time.Time `json:"tried,omitzero"`
	// Problem is why the last order failed. It is empty while one is under way.
	Problem string `json:"problem,omitempty"`
	// NextTry is the earliest time for another.
	NextTry time.Time `json:"next_try,omitzero"`
}

// IsBeingOrdered takes nil, for a subject that has had no order.
func (c *Certificate) IsBeingOrdered(now time.Time) bool {
	return c != nil && c.Tries > 0 && c.Problem == "" && now.Before(c.NextTry)
}

// IsGivenUp reports whether a hostname's first order has failed for so long that only a visitor or an edit brings another.
func (c *Certificate) IsGivenUp(h *Hostname) bool {
	return c.Tries >= freeTries && c.Tried.Sub(h.LastAsked()) > ProofTime
}

const (
	// OrderTime is the longest that an order takes. After it, the node that began the order is taken for dead.
	OrderTime = 3 * time.Minute
	// Let's Encrypt allows a name five failures at once, and then one in 12 minutes.
	freeTries    = 5
	failureEvery = 12 * time.Minute
)

var orderPause = backoff.Doubling{First: time.Minute, Max: 6 * time.Hour}

// OrderLimits are a CA's. 0 is none.
type OrderLimits struct {
	// Orders is for the whole cluster in three hours, and PerDomain for the certificates of a registered domain in a week.
	Orders, PerDomain int
}

// Order asks for a subject's certificate.
type Order struct {
	Subject, Account string
	Limits           OrderLimits
}

// bucket is a token bucket, which fills in a period. Its row in Snapshot.Paces is the time at which it is full again.
type bucket struct {
	key    string
	size   int
	period time.Duration
}

func (o Order) ordersBucket() bucket { return bucket{"orders", o.Limits.Orders, 3 * time.Hour} }

func (o Order) domainBucket() bucket {
	return bucket{"domain " + DefaultZoneName(strings.TrimPrefix(o.Subject, "*.")), o.Limits.PerDomain, 7 * 24 * time.Hour}
}

// shareOf returns the bucket of an account's own tenth.
func (b bucket) shareOf(account string) bucket {
	return bucket{account + " " + b.key, max(b.size/10, 1), b.period}
}

func (b bucket) refill() time.Duration { return b.period / time.Duration(b.size) }

// holds returns the time from which a bucket has a number of tokens.
func (s *Snapshot) holds(b bucket, tokens int) time.Time {
	if full := s.Paces.Get(b.key); full != nil {
		return full.Add(-time.Duration(b.size-tokens) * b.refill())
	}
	return time.Time{}
}

// turnIn returns when an account may take a token. It may take any from the bucket's upper half, so an account
// that is alone has the whole rate. The lower half is for accounts that are within their shares.
func (s *Snapshot) turnIn(b bucket, account string) time.Time {
	if b.size == 0 {
		return time.Time{}
	}
	if s.Accounts.Len() == 1 {
		return s.holds(b, 1) // There is nobody to keep a reserve for.
	}
	withinShare := later(s.holds(b, 1), s.holds(b.shareOf(account), 1))
	if plenty := s.holds(b, b.size/2+1); plenty.Before(withinShare) {
		return plenty
	}
	return withinShare
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// takeTokens gives tokens back if the count is below zero.
func (tx *Tx) takeTokens(shared bucket, account string, count int) {
	if shared.size == 0 {
		return
	}
	for _, b := range []bucket{shared, shared.shareOf(account)} {
		full := later(tx.holds(b, b.size), tx.now).Add(time.Duration(count) * b.refill())
		// What an account took from the upper half is no debt against its share.
		if empty := tx.now.Add(b.period); full.After(empty) {
			full = empty
		}
		put(tx, &tx.Paces, b.key, full)
	}
}

// TurnOf returns the earliest time at which an order may begin. A CA exempts renewals from its limits.
func (s *Snapshot) TurnOf(o Order) time.Time {
	var known Certificate
	if row := s.Certificates.Get(o.Subject); row != nil {
		known = *row
	}
	if known.Issued.Serial != "" {
		return known.NextTry
	}
	return later(known.NextTry, later(s.turnIn(o.ordersBucket(), o.Account), s.turnIn(o.domainBucket(), o.Account)))
}

// SubjectsToOrder lists the certificates that are near their end, and then the proved hostnames that have
// none, with those that have failed last. It leaves out the hostnames of accounts that must wait.
func (s *Snapshot) SubjectsToOrder(limits OrderLimits, now time.Time) []string {
	var renewals, firsts, retries []string
	for subject, row := range s.Certificates.Prefix("") {
		if row.Issued.Serial != "" && row.Issued.NeedsRenewal(now) {
			renewals = append(renewals, subject)
		}
	}
	for account := range s.Accounts.Prefix("") {
		if now.Before(s.turnIn(Order{Limits: limits}.ordersBucket(), account)) {
			continue
		}
		for _, h := range s.Hostnames.Prefix(account) {
			if !h.Proved || h.Uploaded != nil {
				continue
			}
			if row := s.Certificates.Get(h.Name); row == nil {
				firsts = append(firsts, h.Name)
			} else if row.Issued.Serial == "" && !row.IsGivenUp(h) {
				retries = append(retries, h.Name)
			}
		}
	}
	return slices.Concat(renewals, firsts, retries)
}

// ErrNotItsTurn means that another node is ordering the certificate, or that the order must wait.
var ErrNotItsTurn = errors.New("it is not the order's turn")

func (tx *Tx) editCertificate(o Order, edit func(*Certificate)) {
	var next Certificate
	if old := tx.Certificates.Get(o.Subject); old != nil {
		next = *old
	}
	next.Account = o.Account
	edit(&next)
	put(tx, &tx.Certificates, o.Subject, next)
}

// BeginOrder claims an order for this node.
func (tx *Tx) BeginOrder(o Order) error {
	if tx.now.Before(tx.TurnOf(o)) {
		return ErrNotItsTurn
	}
	tx.editCertificate(o, func(c *Certificate) {
		if c.Issued.Serial == "" {
			tx.takeTokens(o.ordersBucket(), o.Account, 1)
			tx.takeTokens(o.domainBucket(), o.Account, 1)
		}
		c.Tries++
		c.Tried = tx.now
		c.Problem = ""
		c.NextTry = tx.now.Add(OrderTime)
	})
	return nil
}

// RecordIssued notes a certificate that is in the store, which ends an order if there was one.
func (tx *Tx) RecordIssued(o Order, issued Issued) {
	tx.editCertificate(o, func(c *Certificate) { *c = Certificate{Account: o.Account, Issued: issued} })
}

// ForgetIssued notes that a certificate is not in the store.
func (tx *Tx) ForgetIssued(o Order, serial string) {
	tx.editCertificate(o, func(c *Certificate) {
		if c.Issued.Serial == serial {
			c.Issued = Issued{}
		}
	})
}

// FailOrder notes why a subject got no certificate.
func (tx *Tx) FailOrder(o Order, problem string) {
	tx.editCertificate(o, func(c *Certificate) {
		// A domain's limit counts only the certificates that are issued.
		if c.Issued.Serial == "" && c.IsBeingOrdered(tx.now) {
			tx.takeTokens(o.domainBucket(), o.Account, -1)
		}
		pause := orderPause.First
		for range c.Tries - 1 {
			pause = orderPause.After(pause)
		}
		c.Problem = problem
		c.NextTry = tx.now.Add(pause)
	})
}

// HastenOrder cuts the pause after a failure to the shortest that the CA allows.
func (tx *Tx) HastenOrder(subject string) {
	old := tx.Certificates.Get(subject)
	if old == nil || old.Problem == "" {
		return
	}
	next := *old
	next.NextTry = old.Tried
	if old.Tries >= freeTries {
		next.NextTry = old.Tried.Add(failureEvery)
	}
	put(tx, &tx.Certificates, subject, next)
}

// ForgetCertificates removes the rows of subjects, and those of the buckets that are full.
func (c *Catalog) ForgetCertificates(ctx context.Context, subjects []string) error {
	var buckets []string
	for key, full := range c.Snapshot().Paces.Prefix("") {
		if full.Before(time.Now()) {
			buckets = append(buckets, key)
		}
	}
	return errors.Join(
		updateEach(ctx, c, subjects, func(tx *Tx, subject string) error {
			remove(tx, &tx.Certificates, subject)
			return nil
		}),
		updateEach(ctx, c, buckets, func(tx *Tx, key string) error {
			if full := tx.Paces.Get(key); full != nil && full.Before(tx.now) {
				remove(tx, &tx.Paces, key)
			}
			return nil
		}),
	)
}
