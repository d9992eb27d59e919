package catalog

import (
	"context"
	"time"
)

// A dispatcher sets a user Worker's terms anew with each request: its limits, and its outbound Worker with
// that one's parameters. An alarm has no request, so the catalog keeps the terms that the Worker's objects
// were called on. They are sealed, as parameters are often credentials.

func termsID(worker WorkerKey) string { return StableID(string(KindTerms), string(worker)) }

// Terms returns what NoteTerms was last given, and when. The text is nil if there is none that can be opened.
func (c *Catalog) Terms(worker WorkerKey) (text []byte, noted time.Time) {
	r := c.Snapshot().Resource(worker.Account(), KindTerms, termsID(worker))
	if r == nil {
		return nil, time.Time{}
	}
	text, _ = c.OpenSecret(r)
	return text, r.Modified
}

// NoteTerms keeps a user Worker's terms, unless others have been noted after the given time.
func (c *Catalog) NoteTerms(ctx context.Context, worker WorkerKey, text []byte, after time.Time) error {
	return c.Update(ctx, func(tx *Tx) error {
		r := &Resource{Account: worker.Account(), Kind: KindTerms, ID: termsID(worker), Owner: string(worker)}
		old := tx.Resource(r.Account, r.Kind, r.ID)
		if tx.Workers.Get(string(worker)) == nil || old != nil && old.Modified.After(after) {
			return nil
		}
		r.Secret = &Secret{Sealed: c.SealSecret(r, string(text))}
		return tx.PutResource(r)
	})
}
