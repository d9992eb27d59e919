package cfapi

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// Cloudflare's limits, and its code for a bucket with no CORS rules.
const (
	maxCORSRules      = 100
	maxLifecycleRules = 1000
	maxRulesBody      = 256 << 10
	codeNoCORS        = 10059
)

func (a *api) routeBucketSettings() {
	const bucket = account + "/r2/buckets/{id}"
	read := func(pattern string, handle resourceHandler) {
		a.route(pattern, rest.ReadStorage, withResource(catalog.KindR2, handle))
	}
	write := func(pattern string, handle resourceHandler) {
		a.route(pattern, rest.WriteStorage, withResource(catalog.KindR2, handle))
	}
	read("GET "+bucket+"/cors", getCORS)
	write("PUT "+bucket+"/cors", putCORS)
	write("DELETE "+bucket+"/cors", func(c *call, r *catalog.Resource) (any, error) {
		return editBucket(c, r, func(b *catalog.Bucket) { b.CORS = nil })
	})
	read("GET "+bucket+"/lifecycle", func(_ *call, r *catalog.Resource) (any, error) {
		return rulesView[catalog.LifecycleRule]{rest.List(r.Bucket.Lifecycle)}, nil
	})
	write("PUT "+bucket+"/lifecycle", putLifecycle)
	read("GET "+bucket+"/domains/managed", func(_ *call, r *catalog.Resource) (any, error) {
		return a.viewPublicURL(r, r.Bucket.Public), nil
	})
	write("PUT "+bucket+"/domains/managed", a.putPublicURL)
	read("GET "+bucket+"/domains/custom", listBucketDomains)
	write("POST "+bucket+"/domains/custom", a.addBucketDomain)
	read("GET "+bucket+"/domains/custom/{domain}", getBucketDomain)
	write("PUT "+bucket+"/domains/custom/{domain}", editBucketDomain)
	write("DELETE "+bucket+"/domains/custom/{domain}", removeBucketDomain)
}

func editBucket(c *call, r *catalog.Resource, edit func(*catalog.Bucket)) (any, error) {
	return rest.Empty{}, c.Update(func(tx *catalog.Tx) error {
		return tx.EditBucket(r.Account, r.ID, func(b *catalog.Bucket) error {
			edit(b)
			return nil
		})
	})
}

type rulesView[T any] struct {
	Rules []T `json:"rules"`
}

func getCORS(_ *call, r *catalog.Resource) (any, error) {
	if len(r.Bucket.CORS) == 0 {
		return nil, apierror.New(http.StatusNotFound, codeNoCORS, "the bucket %q has no CORS rules", r.Name)
	}
	return rulesView[catalog.CORSRule]{r.Bucket.CORS}, nil
}

func putCORS(c *call, r *catalog.Resource) (any, error) {
	var body rulesView[catalog.CORSRule]
	if err := c.DecodeUpTo(maxRulesBody, "the rules", &body); err != nil {
		return nil, err
	}
	if err := catalog.Between("the number of rules", len(body.Rules), 0, maxCORSRules); err != nil {
		return nil, err
	}
	for i, rule := range body.Rules {
		if len(rule.Allowed.Origins) == 0 || len(rule.Allowed.Methods) == 0 {
			return nil, apierror.Invalid(`rule %d needs "allowed": {"origins": […], "methods": […]}`, i+1)
		}
		for _, method := range rule.Allowed.Methods {
			if !slices.Contains([]string{"GET", "HEAD", "PUT", "POST", "DELETE"}, method) {
				return nil, apierror.Invalid("rule %d has the method %.40q; use GET, HEAD, PUT, POST or DELETE", i+1, method)
			}
		}
		for _, name := range rule.Exposed {
			if !httpguts.ValidHeaderFieldName(name) {
				return nil, apierror.Invalid("rule %d exposes %.100q, which is no header's name", i+1, name)
			}
		}
	}
	return editBucket(c, r, func(b *catalog.Bucket) { b.CORS = body.Rules })
}

// putLifecycle leaves out changes of storage class, which are a matter of price.
func putLifecycle(c *call, r *catalog.Resource) (any, error) {
	var body rulesView[catalog.LifecycleRule]
	if err := c.DecodeUpTo(maxRulesBody, "the rules", &body); err != nil {
		return nil, err
	}
	if err := catalog.Between("the number of rules", len(body.Rules), 0, maxLifecycleRules); err != nil {
		return nil, err
	}
	isValid := func(t *catalog.Transition) bool {
		return t == nil || t.Condition.Type == "Age" && t.Condition.MaxAge > 0 || t.Condition.Type == "Date" && !t.Condition.Date.IsZero()
	}
	for i, rule := range body.Rules {
		if !isValid(rule.Expire) || !isValid(rule.Abort) {
			return nil, apierror.Invalid(`rule %d needs a condition of the type "Age" with a maxAge above 0, or "Date" with a date`, i+1)
		}
	}
	return editBucket(c, r, func(b *catalog.Bucket) { b.Lifecycle = body.Rules })
}

type publicURLView struct {
	Bucket  string `json:"bucketId"`
	Domain  string `json:"domain"`
	Enabled bool   `json:"enabled"`
}

func (a *api) viewPublicURL(r *catalog.Resource, enabled bool) publicURLView {
	return publicURLView{Bucket: r.ID, Domain: r.PublicLabel() + "." + a.R2Host, Enabled: enabled}
}

func (a *api) putPublicURL(c *call, r *catalog.Resource) (any, error) {
	var body publicURLView
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	_, err := editBucket(c, r, func(b *catalog.Bucket) { b.Public = body.Enabled })
	return a.viewPublicURL(r, body.Enabled), err
}

type bucketDomainView struct {
	Domain   string            `json:"domain"`
	Enabled  bool              `json:"enabled"`
	Status   map[string]string `json:"status"`
	MinTLS   string            `json:"minTLS"`
	ZoneID   string            `json:"zoneId,omitempty"`
	ZoneName string            `json:"zoneName,omitempty"`
}

func viewBucketDomain(c *call, domain catalog.BucketDomain) bucketDomainView {
	view := bucketDomainView{
		Domain:  domain.Host,
		Enabled: domain.Enabled,
		Status:  map[string]string{"ownership": "active", "ssl": "active"},
		MinTLS:  "1.2",
	}
	if zone := c.Snapshot.ZoneOf(domain.Host); zone != nil {
		view.ZoneID = zone.ID
		view.ZoneName = zone.Name
	}
	return view
}

func listBucketDomains(c *call, r *catalog.Resource) (any, error) {
	views := []bucketDomainView{}
	for _, domain := range r.Bucket.Domains {
		views = append(views, viewBucketDomain(c, domain))
	}
	return map[string]any{"domains": views}, nil
}

// domainSettings is a request's body.
type domainSettings struct {
	Domain, MinTLS string
	Enabled        *bool
}

func readDomainSettings(c *call) (body domainSettings, err error) {
	if err = c.decodeOnly(&body, "domain", "minTLS", "enabled", "zoneId"); err == nil && body.MinTLS == "1.3" {
		err = apierror.Invalid("every hostname takes TLS 1.2 and 1.3. Leave out --min-tls")
	}
	return body, err
}

func putBucketDomain(c *call, r *catalog.Resource, domain catalog.BucketDomain) (any, error) {
	_, err := editBucket(c, r, func(b *catalog.Bucket) { b.Domains = append(withoutHost(b.Domains, domain.Host), domain) })
	return viewBucketDomain(c, domain), err
}

func withoutHost(domains []catalog.BucketDomain, host string) []catalog.BucketDomain {
	return slices.DeleteFunc(domains, func(d catalog.BucketDomain) bool { return d.Host == host })
}

func (a *api) addBucketDomain(c *call, r *catalog.Resource) (any, error) {
	body, err := readDomainSettings(c)
	if err != nil {
		return nil, err
	}
	host, err := route.ParseHost(body.Domain)
	if err != nil || !strings.Contains(host, ".") {
		return nil, apierror.Invalid("the domain is %.300q; give a hostname such as files.example.com", body.Domain)
	}
	if route.Within(host, a.R2Host) {
		return nil, apierror.Invalid("%s belongs to the S3 API. Use another hostname, or: wrangler r2 bucket dev-url enable", host)
	}
	if err := c.Snapshot.CheckNotReserved(r.Account, host, a.Domain); err != nil {
		return nil, err
	}
	return putBucketDomain(c, r, catalog.BucketDomain{Host: host, Enabled: body.Enabled == nil || *body.Enabled})
}

func findBucketDomain(c *call, r *catalog.Resource) (catalog.BucketDomain, error) {
	host, _ := route.ParseHost(c.PathValue("domain"))
	for _, domain := range r.Bucket.Domains {
		if domain.Host == host {
			return domain, nil
		}
	}
	return catalog.BucketDomain{}, apierror.New(http.StatusNotFound, apierror.CodeNotFound,
		"the bucket %q has no domain %.300q", r.Name, c.PathValue("domain"))
}

func getBucketDomain(c *call, r *catalog.Resource) (any, error) {
	domain, err := findBucketDomain(c, r)
	return viewBucketDomain(c, domain), err
}

func editBucketDomain(c *call, r *catalog.Resource) (any, error) {
	domain, err := findBucketDomain(c, r)
	if err != nil {
		return nil, err
	}
	body, err := readDomainSettings(c)
	if err != nil {
		return nil, err
	}
	if body.Enabled != nil {
		domain.Enabled = *body.Enabled
	}
	return putBucketDomain(c, r, domain)
}

func removeBucketDomain(c *call, r *catalog.Resource) (any, error) {
	domain, err := findBucketDomain(c, r)
	if err != nil {
		return nil, err
	}
	_, err = editBucket(c, r, func(b *catalog.Bucket) { b.Domains = withoutHost(b.Domains, domain.Host) })
	return map[string]string{"domain": domain.Host}, err
}
