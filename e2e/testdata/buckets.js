// R2's calls over HTTP. A value is its body, repeated to the size that is asked for, and is answered by its start.

const shown = async (object) => (await object.text()).split(" ")[0];

function filled(text, size) {
  const value = new Uint8Array(Math.max(size, text.length + 1)).fill(32);
  new TextEncoder().encodeInto(text, value);
  return value;
}

const calls = {
  async get(bucket, { key }) {
    const object = await bucket.get(key);
    return object ? shown(object) : "";
  },
  async put(bucket, { key, value, size = 0, onlyIf }) {
    const object = await bucket.put(key, filled(value, Number(size)), { onlyIf: onlyIf && JSON.parse(onlyIf) });
    return object ? object.etag : "refused";
  },
  delete: (bucket, { key }) => bucket.delete(key).then(() => "deleted"),
  async parts(bucket, { key, size }) {
    const upload = await bucket.createMultipartUpload(key);
    const { readable, writable } = new FixedLengthStream(Number(size));
    const uploaded = upload.uploadPart(1, readable);
    const writer = writable.getWriter();
    for (let left = Number(size); left > 0; left -= 1 << 20) await writer.write(new Uint8Array(1 << 20));
    await writer.close();
    return String((await upload.complete([await uploaded])).size);
  },
  /** Lists all pages, each of one entry. */
  async list(bucket) {
    const names = [];
    for (let page = { truncated: true }; page.truncated; ) {
      page = await bucket.list({ limit: 1, delimiter: "/", cursor: page.cursor });
      names.push(...page.objects.map(({ key }) => key), ...page.delimitedPrefixes);
    }
    return names.join();
  },
};

export default {
  async fetch(request, env) {
    const url = new URL(request.url);
    return new Response(await calls[url.pathname.slice(1)](env.BUCKET, Object.fromEntries(url.searchParams)));
  },
};
