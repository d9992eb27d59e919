// A zone's custom hostnames, and why a name does not work yet.

import { path, query } from "./api";
import { when } from "./format";
import { Show, useLoad } from "./load";
import { Choice, Heading, Pager, pageNumber, Search, Table } from "./parts";
import { parameter } from "./router";

const pageSize = 50;

interface Hostname {
  id: string;
  hostname: string;
  status: string;
  verification_errors?: string[];
  ownership_verification: { name: string; value: string };
  ssl: { status: string; expires_on?: string; validation_errors?: { message: string }[] };
}

function Status({ status, problems = [] }: { status: string; problems?: string[] }) {
  return (
    <>
      <span class={status === "active" && problems.length === 0 ? "" : "bad"}>{status.replaceAll("_", " ")}</span>
      {problems.map((problem) => (
        <p key={problem} class="flush">
          {problem}
        </p>
      ))}
    </>
  );
}

const certificate = ({ ssl }: Hostname) => (
  <>
    <Status status={ssl.status} problems={ssl.validation_errors?.map(({ message }) => message)} />
    {ssl.expires_on && <p class="flush">until {when(ssl.expires_on)}</p>}
  </>
);

const proof = ({ status, ownership_verification: { name, value } }: Hostname) =>
  status !== "active" && <code>{`${name} TXT ${value}`}</code>;

function OfZone({ zone }: { zone: string }) {
  const filters = { "hostname.contain": parameter("search").trim(), hostname_status: parameter("status") };
  const list = useLoad<Hostname[]>(
    path`/client/v4/zones/${zone}/custom_hostnames` + query({ ...filters, page: pageNumber(), per_page: pageSize }),
    5000,
  );
  return (
    <Show from={list}>
      {(hostnames) => (
        <>
          <Table
            rows={hostnames}
            id={({ id }) => id}
            empty={query(filters) ? "No hostname matches." : "The zone has no custom hostnames."}
            columns={{
              Hostname: ({ hostname }) => hostname,
              Status: (h) => <Status status={h.status} problems={h.verification_errors} />,
              Certificate: certificate,
              "Record that proves it": proof,
            }}
          />
          <Pager total={list.info?.total_count ?? 0} size={pageSize} />
        </>
      )}
    </Show>
  );
}

const statuses: [string, string][] = [
  ["", "All"],
  ["pending", "Pending"],
  ["active", "Active"],
  ["moved", "Moved"],
];

export function Hostnames({ account }: { account: string }) {
  const list = useLoad<{ id: string; name: string }[]>(`/client/v4/zones${query({ "account.id": account })}`);
  return (
    <>
      <Heading title="Custom hostnames" />
      <Show from={list}>
        {(zones) =>
          zones.length === 0 ? (
            <p class="empty">There are none, as the account has no zone.</p>
          ) : (
            <>
              <div class="bar">
                <Choice label="Zone" name="zone" options={zones.map(({ id, name }) => [id, name])} />
                <Choice label="Status" name="status" options={statuses} />
                <Search label="Find a hostname" />
              </div>
              <OfZone zone={parameter("zone") || zones[0].id} />
            </>
          )
        }
      </Show>
    </>
  );
}
