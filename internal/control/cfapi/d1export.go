package cfapi

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/databases"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// An export is only a link, which has a bookmark. The SQL is made as that is downloaded.

type exportResult struct {
	Filename string `json:"filename"`
	URL      string `json:"signed_url"`
}

// export is what the link grants.
type export struct {
	Database, Bookmark string
	Options            databases.DumpOptions
}

func (a *api) exportSQL(c *call, r *catalog.Resource) (any, error) {
	var body struct {
		Options databases.DumpOptions `json:"dump_options"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	database := a.databases.Open(r)
	if err := database.CheckExport(c.Ctx, body.Options); err != nil {
		return failedJob(err), nil
	}
	bookmark, err := database.Bookmark(c.Ctx)
	link := c.link("http", sqlPath+issue(a, c.Token, "GET"+sqlPath, sqlGrantLife, export{r.ID, bookmark, body.Options}))
	job := completeJob(exportResult{Filename: r.Name + ".sql", URL: link})
	job.Bookmark = bookmark
	return job, err
}

func (a *api) sendSQL(_ http.ResponseWriter, req *http.Request) (any, error) {
	g, err := redeem[export](a, "GET"+sqlPath, req.PathValue("grant"))
	if err != nil {
		return nil, err
	}
	r, err := resources.Find(a.Catalog.Snapshot(), g.Account, catalog.KindD1, g.Value.Database)
	if err != nil {
		return nil, err
	}
	database := a.databases.Open(r)
	release, err := a.transfers.Take(req.Context(), g.Account)
	if err != nil {
		return nil, err
	}
	sql, end, err := database.Export(req.Context(), g.Value.Bookmark, g.Value.Options)
	if err != nil {
		release()
		return nil, err
	}
	return rest.Download{Body: sql, Close: func() {
		defer release()
		end()
	}}, nil
}
