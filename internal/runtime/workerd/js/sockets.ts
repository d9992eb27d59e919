// connect() goes through the node, and workerd has no TLS over such a socket. So
// the node does the TLS, and learns what is wanted from a prefix of the hostname.

import sockets from "cloudflare-internal:sockets";
import { isInObject, keepObjectUntil } from "./expiry";
import { current } from "./invocation";
import { wrapMethod } from "./natives";

type Mode = "off" | "on" | "starttls" | "upgrade";

export function tagSockets(): void {
  const connect = sockets.connect.bind(sockets);
  let serial = 0;

  function native(address: string | SocketAddress, options?: SocketOptions): Socket {
    const socket = connect(address, options);
    if (isInObject()) keepObjectUntil(socket.closed).catch(() => {});
    return socket;
  }

  function open(mode: Mode, id: number, { hostname, port }: SocketAddress, allowHalfOpen: boolean): Socket {
    const host = hostname.includes(":") ? `6${hostname.replace(/[[\]]/g, "").replaceAll(":", "_")}` : `4${hostname}`;
    const address = `hearth_${mode}_${current()?.handle ?? "-"}_${id}_${host}:${port}`;
    const socket = native(address, { allowHalfOpen });
    const opened = socket.opened.then((info) => ({ ...info, remoteAddress: `${hostname}:${port}` }));
    opened.catch(() => {});
    let upgraded = false;
    const startTls = (options?: TlsOptions): Socket => {
      if (mode !== "starttls" || upgraded) {
        throw new TypeError('startTls() needs a socket with secureTransport "starttls", and works once.');
      }
      upgraded = true;
      socket.close().catch(() => {});
      return open("upgrade", id, { hostname: options?.expectedServerHostname ?? hostname, port }, allowHalfOpen);
    };
    return Object.defineProperties(socket, {
      opened: { value: opened },
      startTls: { value: startTls },
      upgraded: { get: () => upgraded },
      secureTransport: { value: mode === "upgrade" ? "on" : mode },
    });
  }

  wrapMethod(sockets, "connect", (_native, _self, args) => {
    const [address, options] = args as [string | SocketAddress, SocketOptions?];
    const mode = options?.secureTransport ?? "off";
    const parts = /^(.+):(\d+)$/.exec(typeof address === "string" ? address : `${address?.hostname}:${address?.port}`);
    // workerd has the words for what is malformed.
    if (!parts || (mode !== "on" && mode !== "starttls" && (mode !== "off" || !current()))) {
      return native(address, options);
    }
    return open(mode, ++serial, { hostname: parts[1], port: Number(parts[2]) }, options?.allowHalfOpen ?? false);
  });
}
