package adminapi

import (
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeCertificates() {
	a.server.Route("GET "+prefix+"/certificates", rest.ReadZones, listCertificates)
	a.server.Route("POST "+prefix+"/certificates/{subject}/retry", rest.WriteZones, retryCertificate)
}

func maySee(c *rest.Call, row *catalog.Certificate) bool {
	return row != nil && (c.Token.Operator || row.Account == c.Token.Account)
}

func listCertificates(c *rest.Call) (any, error) {
	onlyFailing := c.URL.Query().Get("failing") == "true"
	all := []apitypes.Certificate{}
	for subject, row := range c.Snapshot.Certificates.Prefix("") {
		if maySee(c, row) && (!onlyFailing || row.Problem != "") {
			all = append(all, apitypes.Certificate{Subject: subject, Certificate: *row})
		}
	}
	return all, nil
}

func retryCertificate(c *rest.Call) (any, error) {
	retried := apitypes.Certificate{Subject: strings.ToLower(strings.TrimSpace(c.PathValue("subject")))}
	err := c.Update(func(tx *catalog.Tx) error {
		if row := tx.Certificates.Get(retried.Subject); !maySee(c, row) || row.Problem == "" {
			return apierror.NotFound("no order for %.300q has failed. List those that have with: hearth cert list --failing", retried.Subject)
		}
		tx.HastenOrder(retried.Subject)
		retried.Certificate = *tx.Certificates.Get(retried.Subject)
		return nil
	})
	return retried, err
}
