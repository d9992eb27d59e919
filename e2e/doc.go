// Package e2e tests Hearth as its users meet it: real nodes, real workerd,
// stock wrangler, SeaweedFS and nginx. Run it with scripts/test.
package e2e
