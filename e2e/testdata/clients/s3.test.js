// R2's S3 API, by the AWS SDK with its default settings. TestTheAWSSDKForJavaScript runs this.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import { test } from "node:test";
import { PutObjectCommand, paginateListObjectsV2, S3 } from "@aws-sdk/client-s3";
import { Upload } from "@aws-sdk/lib-storage";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";

const { ENDPOINT, KEY_ID, SECRET, SMALL, LARGE } = process.env;
const credentials = { accessKeyId: KEY_ID, secretAccessKey: SECRET };
const s3 = new S3({ endpoint: ENDPOINT, region: "auto", credentials, maxAttempts: 1 });
const Bucket = "loads";

const read = async (Key, more) => (await s3.getObject({ Bucket, Key, ...more })).Body.transformToString();
const refused = (call, status) => assert.rejects(call, (error) => error.$metadata.httpStatusCode === status);

async function digest(chunks, algorithm = "sha256") {
  const hash = createHash(algorithm);
  for await (const chunk of chunks) hash.update(chunk);
  return hash.digest("hex");
}

async function sixteenAtOnce(items, use) {
  const left = items.values();
  const work = async () => {
    for (const item of left) await use(item);
  };
  await Promise.all(Array.from({ length: 16 }, work));
}

test("small objects are written, listed, checked and deleted", async () => {
  const keys = Array.from({ length: Number(SMALL) }, (_, i) => `small/${i % 3}/é <+${i}`).sort();
  await sixteenAtOnce(keys, (Key) => s3.putObject({ Bucket, Key, Body: Key }));
  const listed = [];
  const pages = paginateListObjectsV2({ client: s3, pageSize: keys.length / 4 }, { Bucket, Prefix: "small/" });
  for await (const page of pages) listed.push(...page.Contents);
  assert.deepEqual(
    listed.map((object) => object.Key),
    keys,
  );
  await sixteenAtOnce(listed, async ({ Key, ETag, Size }) => {
    assert.equal(await read(Key), Key);
    assert.deepEqual([ETag, Size], [`"${await digest([Key], "md5")}"`, Buffer.byteLength(Key)]);
  });

  const folders = await s3.listObjects({ Bucket, Prefix: "small/", Delimiter: "/", Marker: "small/0/", MaxKeys: 1 });
  assert.deepEqual([folders.CommonPrefixes, folders.NextMarker], [[{ Prefix: "small/1/" }], "small/1/"]);
  while (keys.length > 0) {
    await s3.deleteObjects({ Bucket, Delete: { Objects: keys.splice(0, 1000).map((Key) => ({ Key })) } });
  }
  assert.equal((await s3.listObjectsV2({ Bucket, Prefix: "small/" })).KeyCount, 0);
});

test("a large object goes up in parts, and is copied", async () => {
  await new Upload({ client: s3, params: { Bucket, Key: "large", Body: createReadStream(LARGE) } }).done();
  await s3.copyObject({ Bucket, Key: "copy", CopySource: `${Bucket}/large` });
  await s3.deleteObject({ Bucket, Key: "large" });
  const { Body } = await s3.getObject({ Bucket, Key: "copy" });
  assert.equal(await digest(Body), await digest(createReadStream(LARGE)));
});

test("a stream goes in chunks, with its checksum after them", async () => {
  const Body = Readable.from([Buffer.alloc(70000, "a"), Buffer.alloc(9000, "b")]);
  await s3.putObject({ Bucket, Key: "streamed", Body, ContentLength: 79000 });
  assert.equal(await read("streamed", { Range: "bytes=69998-70001" }), "aabb");
  assert.equal((await s3.headObject({ Bucket, Key: "streamed" })).ContentEncoding, undefined);
  await refused(s3.putObject({ Bucket, Key: "streamed", Body: "damaged", ChecksumCRC32: "AAAAAA==" }), 400);
  assert.equal(await read("streamed", { Range: "bytes=-1" }), "b");
});

test("metadata is kept", async () => {
  const metadata = { ContentType: "text/x-note", CacheControl: "no-cache", Metadata: { owner: "ann" } };
  await s3.putObject({ Bucket, Key: "note", Body: "", ...metadata });
  await s3.copyObject({ Bucket, Key: "note 2", CopySource: `${Bucket}/note` });
  const { ContentType, CacheControl, Metadata } = await s3.headObject({ Bucket, Key: "note 2" });
  assert.deepEqual({ ContentType, CacheControl, Metadata }, metadata);
});

test("conditions and ranges", async () => {
  const Key = "guarded";
  const { ETag } = await s3.putObject({ Bucket, Key, Body: "first", IfNoneMatch: "*" });
  await refused(s3.putObject({ Bucket, Key, Body: "no", IfNoneMatch: "*" }), 412);
  await refused(read(Key, { IfNoneMatch: ETag }), 304);
  await s3.putObject({ Bucket, Key, Body: "second", IfMatch: ETag });
  await refused(s3.putObject({ Bucket, Key, Body: "no", IfMatch: ETag }), 412);
  await refused(read(Key, { IfMatch: ETag }), 412);
  await refused(read(Key, { Range: "bytes=6-" }), 416);
  await assert.rejects(read("absent"), { name: "NoSuchKey" });
  assert.equal(await read(Key), "second");
});

test("an upload is listed until it is aborted", async () => {
  const upload = { Bucket, Key: "given up" };
  upload.UploadId = (await s3.createMultipartUpload(upload)).UploadId;
  const { ETag } = await s3.uploadPart({ ...upload, PartNumber: 2, Body: "part" });
  const MultipartUpload = { Parts: [{ PartNumber: 2, ETag }] };
  await refused(s3.completeMultipartUpload({ ...upload, MultipartUpload, IfMatch: '"other"' }), 412);
  assert.equal((await s3.listParts(upload)).Parts[0].PartNumber, 2);
  assert.equal((await s3.listMultipartUploads({ Bucket })).Uploads[0].UploadId, upload.UploadId);
  await s3.abortMultipartUpload(upload);
  await assert.rejects(s3.listParts(upload), { name: "NoSuchUpload" });
});

test("a presigned URL takes an upload", async () => {
  const url = await getSignedUrl(s3, new PutObjectCommand({ Bucket, Key: "signed é", Metadata: { by: "link" } }));
  assert.equal((await fetch(url, { method: "PUT", body: "sent" })).status, 200);
  assert.equal(await read("signed é"), "sent");
  assert.deepEqual((await s3.headObject({ Bucket, Key: "signed é" })).Metadata, { by: "link" });
});
