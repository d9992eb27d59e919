// The operator's list of accounts.

import { useState } from "preact/hooks";
import { Button, Confirm, type Question } from "./act";
import { change, path, query } from "./api";
import { bytes, count, when } from "./format";
import { Show, useLoad } from "./load";
import { Heading, Pager, pageNumber, Search, Table } from "./parts";
import { accountURL, parameter, root } from "./router";
import type { Account } from "./types";

const pageSize = 100;

function describeQuota({ quota = {}, fullness }: Account): string {
  const parts = [
    quota.workers && `${count(quota.workers)} Workers`,
    quota.hostnames && `${count(quota.hostnames)} hostnames`,
    quota.memory_percent && `${quota.memory_percent}% of memory`,
    quota.storage_bytes && `${bytes(quota.storage_bytes)} of storage`,
    fullness && "which it is over",
  ];
  return parts.filter(Boolean).join(", ") || "none";
}

function State({ deletion, suspended }: Account) {
  if (deletion) return <span class="bad">deleted, and purged at {when(deletion.until)}</span>;
  return suspended ? <span class="bad">suspended</span> : "active";
}

const links = ({ id, deletion }: Account) => (
  <span class="bar">
    {!deletion && <a href={`${root}/${query({ account: id })}`}>Workers</a>}
    {!deletion && <a href={`${accountURL(id)}/storage`}>Storage</a>}
    <a href={`${accountURL(id)}/usage`}>Usage</a>
  </span>
);

export function Accounts({ own }: { own: string }) {
  const accounts = useLoad<Account[]>("/hearth/v1/accounts", 10_000);
  const [question, ask] = useState<Question>();
  const search = parameter("search").trim().toLowerCase();
  const found = accounts.data?.filter(({ id, name }) => name.includes(search) || id === search) ?? [];
  found.sort((a, b) => a.name.localeCompare(b.name));
  const first = (pageNumber() - 1) * pageSize;
  const toggle = ({ id, name, suspended }: Account): Question => ({
    text: suspended
      ? `Resume ${name}? Its background work will catch up.`
      : `Suspend ${name}? It will serve nothing and run no background work, and keeps its data.`,
    async work() {
      await change(suspended ? "DELETE" : "PUT", path`/hearth/v1/accounts/${id}/suspension`);
      accounts.reload();
      return suspended ? `${name} is resumed.` : `${name} is suspended.`;
    },
  });
  const action = (account: Account) =>
    !account.deletion &&
    (account.id !== own || account.suspended) && (
      <Button onPress={() => ask(toggle(account))}>{account.suspended ? "Resume" : "Suspend"}</Button>
    );
  return (
    <>
      <Heading title="Accounts">
        <Search label="Find an account" />
      </Heading>
      <Show from={accounts}>
        {() => (
          <Table
            rows={found.slice(first, first + pageSize)}
            id={(account) => account.id}
            empty="No account matches."
            columns={{
              Name: (account) => account.name,
              State,
              Made: (account) => when(account.created),
              Quota: describeQuota,
              Pages: links,
              Action: action,
            }}
          />
        )}
      </Show>
      <Pager total={found.length} size={pageSize} />
      {question && <Confirm question={question} onClose={() => ask(undefined)} />}
    </>
  );
}
