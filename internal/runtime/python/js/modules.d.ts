// The name under which ordinary modules reach guard.ts.
declare module "hearth:python" {
  const guard: Omit<typeof import("./guard"), "default">;
  export default guard;
}

declare module "node-internal:zlib" {
  const zlib: {
    zlibSync(data: Uint8Array, options: object, mode: number): ArrayBuffer;
    zstdCompressSync(data: Uint8Array, options: object): ArrayBuffer;
    zstdDecompressSync(data: Uint8Array, options: object): ArrayBuffer;
  };
  export default zlib;
}
