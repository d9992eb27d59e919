// Modules of workerd that only an extension may import.

declare module "cloudflare-internal:workers" {
  const entrypoints: Pick<typeof import("cloudflare:workers"), "DurableObject" | "WorkerEntrypoint" | "waitUntil"> &
    Record<"RpcTarget" | "RpcStub" | "RpcPromise" | "RpcProperty" | "ServiceStub", new () => object> & {
      abortIsolate(reason: string): void;
    };
  export default entrypoints;
}

declare module "cloudflare-internal:env" {
  const environment: {
    getCurrentEnv(): Record<string | symbol, unknown> | undefined;
    withEnv<T>(env: object, run: () => T): T;
  };
  export default environment;
}

declare module "cloudflare-internal:sockets" {
  const sockets: Pick<typeof import("cloudflare:sockets"), "connect">;
  export default sockets;
}

declare module "node-internal:async_hooks" {
  const hooks: {
    AsyncLocalStorage: new <T>() => { getStore(): T | undefined; run<R>(store: T, run: () => R): R };
  };
  export default hooks;
}

declare module "node-internal:crypto" {
  interface Cipher {
    update(data: Uint8Array): ArrayBuffer;
    final(): ArrayBuffer;
    getAuthTag(): ArrayBuffer;
    setAuthTag(tag: Uint8Array): void;
  }
  class HashHandle {
    constructor(algorithm: string, length: number);
    update(data: Uint8Array): void;
    digest(): ArrayBuffer;
  }
  const engine: {
    HashHandle: typeof HashHandle;
    createSecretKey(key: Uint8Array): CryptoKey;
    newHandle(mode: number, algorithm: string, key: CryptoKey, nonce: Uint8Array, tagSize: number): Cipher;
  };
  export default engine;
}
