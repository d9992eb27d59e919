// Who changed what in an account.

import { query } from "./api";
import { when } from "./format";
import { Show, useLoad } from "./load";
import { More, Table } from "./parts";
import { parameter } from "./router";

interface Action {
  number: number;
  time: string;
  token_name: string;
  method: string;
  path: string;
  detail?: string;
}

export function Audit({ account }: { account: string }) {
  const asked = query({ account, limit: 20, before: parameter("cursor") });
  const audit = useLoad<{ actions: Action[] | null; next: number }>(`/hearth/v1/audit${asked}`);
  return (
    <>
      <h2>Who changed what</h2>
      <Show from={audit}>
        {({ actions, next }) => (
          <>
            <Table
              rows={actions ?? []}
              id={(action) => action.number + action.time + action.path}
              empty={
                next ? "These changes were all in other accounts. Older ones follow." : "Nothing has been changed."
              }
              columns={{
                When: (action) => when(action.time),
                Token: (action) => action.token_name,
                Call: ({ method, path }) => `${method} ${path.split(account).at(-1)}`,
                What: (action) => action.detail,
              }}
            />
            <More cursor={next ? String(next) : undefined} />
          </>
        )}
      </Show>
    </>
  );
}
