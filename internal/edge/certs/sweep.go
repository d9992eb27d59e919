package certs

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

// SweepEvery is how often Sweep should be called. It is also far longer than an upload takes to reach the catalog.
const SweepEvery = time.Hour

// Sweeper deletes the certificates and keys that nothing uses.
type Sweeper struct {
	Catalog *catalog.Catalog
	Store   store.Store
	Log     *slog.Logger
	// ACME may be nil.
	ACME *ACME
}

func (s Sweeper) isWanted(subject string) bool {
	order, _ := s.ACME.OrderFor(subject)
	return order.Subject == subject
}

// Sweep keeps a certificate from the CA until it has expired, as its name may come back, and orders are limited.
func (s Sweeper) Sweep(ctx context.Context) error {
	now := time.Now()
	return errors.Join(s.sweepUploads(ctx, now), s.forget(ctx, func(subject string, row *catalog.Certificate) bool {
		return now.After(row.Issued.Expires) && now.After(row.NextTry) && !s.isWanted(subject)
	}))
}

// Purge deletes all that is an account's.
func (s Sweeper) Purge(ctx context.Context, account string) error {
	return errors.Join(
		store.DeleteAll(ctx, s.Store, filesFolder+uploadKey(account, "")),
		s.forget(ctx, func(_ string, row *catalog.Certificate) bool { return row.Account == account }),
	)
}

func (s Sweeper) forget(ctx context.Context, isGone func(string, *catalog.Certificate) bool) error {
	var subjects []string
	for subject, row := range s.Catalog.Snapshot().Certificates.Prefix("") {
		if isGone(subject, row) {
			subjects = append(subjects, subject)
		}
	}
	// certmagic has a folder for each CA.
	for issuer, err := range store.Folders(ctx, s.Store, filesFolder+certmagic.StorageKeys.CertsPrefix("")+"/") {
		for _, subject := range subjects {
			if err == nil {
				err = store.DeleteAll(ctx, s.Store, filesFolder+certmagic.StorageKeys.CertsSitePrefix(issuer, subject)+"/")
			}
		}
		if err != nil {
			return err
		}
	}
	return s.Catalog.ForgetCertificates(ctx, subjects)
}

// sweepUploads also finds the hostnames whose uploads are lost, as after the loss of the cluster key.
func (s Sweeper) sweepUploads(ctx context.Context, now time.Time) error {
	snapshot, err := s.Catalog.Sync(ctx)
	if err != nil {
		return err
	}
	unseen := map[string]*catalog.Hostname{}
	for _, h := range snapshot.Hostnames.Prefix("") {
		if h.Uploaded != nil {
			unseen[filesFolder+uploadKey(h.Account, h.Uploaded.ID)] = h
		}
	}
	for entry, err := range store.All(ctx, s.Store, filesFolder+uploadsFolder) {
		if err == nil && unseen[entry.Key] == nil && now.Sub(entry.Modified) > SweepEvery {
			err = s.Store.Delete(ctx, entry.Key)
		}
		if err != nil {
			return err
		}
		delete(unseen, entry.Key)
	}
	for _, h := range unseen {
		s.Log.Warn("a custom hostname's uploaded certificate is not in the store, so it is no longer used", "hostname", h.Name)
		err = errors.Join(err, s.Catalog.Update(ctx, func(tx *catalog.Tx) error {
			_, err := tx.EditHostname(h.Key(), func(settings *catalog.HostnameSettings) {
				if settings.Uploaded != nil && settings.Uploaded.ID == h.Uploaded.ID {
					settings.Uploaded = nil
				}
			})
			return err
		}))
	}
	return err
}
