# What docs/moving.md counts on: an app with data on one cluster, and an empty one beside it.
export HEARTH_R2_HOST=127.0.0.1
start() {
  hearth serve --data "$1" --listen "$2" --api-listen "$3" &
  curl -fs --retry 600 --retry-delay 1 --retry-all-errors "http://$3/healthz"
  HEARTH_DATA=$1 hearth env > "$1.env"
  (
    . "./$1.env"
    printf '[%s]\ntype = s3\nprovider = Cloudflare\nendpoint = http://%s\naccess_key_id = %s\nsecret_access_key = %s\n' "$1" "$2" \
      "$(curl -fs "$CLOUDFLARE_API_BASE_URL/accounts/$CLOUDFLARE_ACCOUNT_ID/tokens/verify" -H "Authorization: Bearer $CLOUDFLARE_API_TOKEN" | grep -oE '[0-9a-f]{32}')" \
      "$(printf %s "$CLOUDFLARE_API_TOKEN" | sha256sum | cut -c1-64)"
  ) >> rclone.conf
}
start old 127.0.0.1:8787 127.0.0.1:8788
start new 127.0.0.1:8797 127.0.0.1:8798
rm wrangler.json
mkdir app
echo '{"WORD": "sealed"}' > secrets.json
cat > app/index.js <<'END'
export default {
  async fetch(request, { KV, DB, R2, WORD }) {
    if (request.method === "PUT") {
      await DB.exec("CREATE TABLE t AS SELECT 'a row' AS s");
      await KV.put("a/é", new Uint8Array([0, 255]), { metadata: { n: 1 }, expirationTtl: 3600 });
      await R2.put("note", "a file", { customMetadata: { by: "é" } });
    }
    const { value, metadata } = await KV.getWithMetadata("a/é", "arrayBuffer");
    const note = await R2.get("note");
    const row = await DB.prepare("SELECT s FROM t").first("s");
    return Response.json([row, [...new Uint8Array(value)], metadata, await note.text(), note.customMetadata.by, WORD]);
  },
};
END
(
  . ./old.env
  call() { curl -fs "$CLOUDFLARE_API_BASE_URL/accounts/$CLOUDFLARE_ACCOUNT_ID/$1" -H "Authorization: Bearer $CLOUDFLARE_API_TOKEN" --json "$2"; }
  call d1/database '{"name": "shop"}'
  call r2/buckets '{"name": "files"}'
  kv=$(call storage/kv/namespaces '{"title": "settings"}' | grep -oE '[0-9a-f]{32}')
  echo '{"name": "app", "main": "index.js", "compatibility_date": "2026-12-01", "kv_namespaces": [{"binding": "KV", "id": "'"$kv"'"}],
    "d1_databases": [{"binding": "DB", "database_name": "shop"}], "r2_buckets": [{"binding": "R2", "bucket_name": "files"}]}' > app/wrangler.json
  npx wrangler deploy --cwd app
)
curl -fs -X PUT http://app.localhost:8787/ > /dev/null
mkdir -p site/public site/functions/api
printf 'a page' > site/public/index.html
printf 'no such page' > site/public/404.html
echo '/earlier / 301' > site/public/_redirects
echo 'export const onRequest = ({ params }) => new Response("hello " + params.name);' > 'site/functions/api/[name].js'
