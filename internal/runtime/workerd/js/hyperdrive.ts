// A Hyperdrive binding. Its host is one that the node knows: the node logs in to the database, so
// the user and the password here are only for drivers that insist on some.
import sockets from "cloudflare-internal:sockets";

interface Inner {
  id: string;
  scheme: string;
}

class Hyperdrive {
  readonly database: string;
  readonly user: string;
  readonly password: string;
  readonly host: string;
  readonly port: number;
  readonly connectionString: string;

  constructor({ id, scheme }: Inner) {
    const isMySQL = scheme === "mysql";
    this.database = id;
    this.user = id;
    this.password = id;
    this.host = `${id}.hyperdrive.local`;
    this.port = isMySQL ? 3306 : 5432;
    const noTLS = isMySQL ? "ssl-mode=disabled" : "sslmode=disable";
    this.connectionString = `${scheme}://${id}:${id}@${this.host}:${this.port}/${id}?${noTLS}`;
  }

  connect(): Socket {
    return sockets.connect({ hostname: this.host, port: this.port });
  }
}

export default (inner: Inner): Hyperdrive => new Hyperdrive(inner);
