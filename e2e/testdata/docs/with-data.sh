# What docs/backups.md counts on: a node, an account and a database.
export HEARTH_STORE=./store HEARTH_CLUSTER_KEY=a-key-for-tests-only
hearth serve &
curl -fs --retry 600 --retry-delay 1 --retry-all-errors http://127.0.0.1:8788/healthz
eval "$(hearth env)"
hearth account create acme
call() { curl -fs "$CLOUDFLARE_API_BASE_URL/accounts/$CLOUDFLARE_ACCOUNT_ID/$1" -H "Authorization: Bearer $CLOUDFLARE_API_TOKEN" --json "$2"; }
call d1/database '{"name": "shop"}'
call d1/database/shop/query "{\"sql\": \"CREATE TABLE t AS SELECT 'a row' AS s\"}"
# The page restores to the present second, which must be after that row.
sleep 1
