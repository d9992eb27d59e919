package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type certCommand struct {
	List  certList  `cmd:"" help:"List the certificates that come from the CA, and why any order failed."`
	Retry certRetry `cmd:"" help:"Allow another order for a name, as soon as the CA does."`
}

const certificatesPath = "/hearth/v1/certificates"

type certList struct {
	listing
	Failing bool `env:"-" help:"Only those whose last order failed."`
}

func (c *certList) Run(ctx context.Context, remote client.Client) error {
	format := func(at time.Time) string {
		if at.IsZero() {
			return "-"
		}
		return at.UTC().Format(time.RFC3339)
	}
	return printRemote(ctx, remote, fmt.Sprint(certificatesPath, "?failing=", c.Failing), c.listing,
		"NAME\tACCOUNT\tEXPIRES\tNEXT TRY\tPROBLEM", func(row apitypes.Certificate) []any {
			return []any{row.Subject, row.Account, format(row.Issued.Expires), format(row.NextTry), row.Problem}
		})
}

type certRetry struct {
	Name string `arg:"" help:"The hostname or the wildcard, as hearth cert list has it."`
}

func (c *certRetry) Run(ctx context.Context, remote client.Client) error {
	var row apitypes.Certificate
	if err := remote.Call(ctx, http.MethodPost, certificatesPath+"/"+url.PathEscape(c.Name)+"/retry", nil, &row); err != nil {
		return err
	}
	when := "now"
	if time.Now().Before(row.NextTry) {
		when = "from " + row.NextTry.UTC().Format(time.RFC3339)
	}
	fmt.Printf("%s can be ordered %s. Its next visitor causes that, if nothing does sooner.\n", row.Subject, when)
	return nil
}
