package cfapi

import (
	"cmp"
	"fmt"

	"github.com/hearth-workers/hearth/internal/catalog"
)

type accountSubdomainView struct {
	Subdomain string `json:"subdomain"`
}

type subdomainView struct {
	Enabled       bool   `json:"enabled"`
	Previews      bool   `json:"previews_enabled"`
	URL           string `json:"url"`
	PreviewSuffix string `json:"preview_url_suffix"`
}

// hostOf is where the account's Worker of this name answers, below the cluster's domain.
func (a *api) hostOf(c *call, name string) string {
	if c.Token.Account == c.Snapshot.FirstAccount() {
		return name + "." + a.Domain
	}
	return name + "." + c.account().Name + "." + a.Domain
}

func (a *api) viewSubdomain(c *call, w *catalog.Worker) subdomainView {
	host := a.hostOf(c, w.Key.Name())
	return subdomainView{
		Enabled:       w.Subdomain,
		Previews:      w.Previews,
		URL:           fmt.Sprintf("http://%s:%d", host, a.Port),
		PreviewSuffix: "-" + host,
	}
}

func (a *api) getSubdomain(c *call, w *catalog.Worker) (any, error) {
	return a.viewSubdomain(c, w), nil
}

// subdomainSetting says whether a Worker, and each of its versions, answers below the cluster's domain.
type subdomainSetting struct {
	Enabled  bool  `json:"enabled"`
	Previews *bool `json:"previews_enabled"`
}

func (s subdomainSetting) apply(w *catalog.Worker) {
	w.Subdomain = s.Enabled
	w.Previews = *cmp.Or(s.Previews, &s.Enabled)
}

func (a *api) setSubdomain(c *call) (any, error) {
	var setting subdomainSetting
	if err := c.Decode(&setting); err != nil {
		return nil, err
	}
	return a.changeSubdomain(c, setting)
}

func (a *api) changeSubdomain(c *call, setting subdomainSetting) (any, error) {
	var view subdomainView
	err := c.editWorker(func(w *catalog.Worker) error {
		setting.apply(w)
		view = a.viewSubdomain(c, w)
		return nil
	})
	return view, err
}
