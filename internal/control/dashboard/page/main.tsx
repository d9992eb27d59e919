// Signs the user in, and shows the page that the URL names.

import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useLoad } from "./api";
import { Accounts, Nodes, Rings } from "./cluster";
import { Heading, Show, Tabs } from "./parts";
import { Rooms } from "./rooms";
import { accountURL, root, usePath } from "./router";
import { Storage } from "./storage";
import { type Account, allows, type Session } from "./types";
import { Usage } from "./usage";
import { WorkerPage } from "./worker";
import { Workers } from "./workers";

function Page({ session, path }: { session: Session; path: string[] }) {
  const [first, account, section, ...rest] = path;
  if (!first) return <Workers session={session} />;
  if (first === "rooms") return <Rooms />;
  if (session.token.operator && first === "nodes") return <Nodes />;
  if (session.token.operator && first === "rings") return <Rings />;
  if (session.token.operator && first === "accounts" && !account) return <Accounts />;
  if (first === "accounts" && section === "storage") return <Storage account={account} path={rest} />;
  if (first === "accounts" && section === "usage") return <Usage session={session} account={account} />;
  if (first === "accounts" && section === "workers" && rest[0]) {
    return <WorkerPage session={session} worker={{ account, name: rest[0] }} tab={rest[1]} />;
  }
  if (first === "accounts" && section === "namespaces" && rest[2]) {
    return <WorkerPage session={session} worker={{ account, namespace: rest[0], name: rest[2] }} tab={rest[3]} />;
  }
  return <Heading title="There is no such page" />;
}

function toggleTheme(): void {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  localStorage.theme = style.colorScheme;
  dispatchEvent(new Event("theme"));
}

function SignedIn({ session, signOut }: { session: Session; signOut: () => void }) {
  const path = usePath();
  const { operator, workers } = session.token;
  // The operator can be in any account.
  const account = (operator && path[0] === "accounts" && path[1]) || session.token.account;
  const accounts = useLoad<Account[]>(account === session.token.account ? undefined : "/hearth/v1/accounts");
  return (
    <>
      <header>
        <b class="brand">Hearth</b>
        <span id="account">{accounts.data?.find(({ id }) => id === account)?.name ?? session.account_name}</span>
        <button type="button" onClick={toggleTheme}>
          Light or dark
        </button>
        <button type="button" onClick={signOut}>
          Sign out
        </button>
      </header>
      <Tabs
        label="Sections"
        links={{
          Workers: allows(session, "workers") && `${root}/`,
          Storage: allows(session, "storage") && `${accountURL(account)}/storage`,
          Rooms: allows(session, "zones") && `${root}/rooms`,
          Usage: allows(session, "workers") && !workers && `${accountURL(account)}/usage`,
          Nodes: operator && `${root}/nodes`,
          Rings: operator && `${root}/rings`,
          Accounts: operator && `${root}/accounts`,
        }}
        current={path[2] === "workers" || path[2] === "namespaces" ? "Workers" : undefined}
      />
      <main>
        <Page key={path.join("/")} session={session} path={path} />
      </main>
    </>
  );
}

function SignIn({ isRefused, enter }: { isRefused: boolean; enter: (token: string) => void }) {
  return (
    <form
      id="enter"
      onSubmit={(event) => {
        event.preventDefault();
        enter(String(new FormData(event.currentTarget).get("token")).trim());
        event.currentTarget.reset();
      }}
    >
      <h1 class="brand">Hearth</h1>
      <label for="token">Your API token</label>
      <div class="bar">
        <input
          id="token"
          name="token"
          type="password"
          autocomplete="current-password"
          required
          ref={(input) => input?.focus()}
        />
        <button type="submit">Sign in</button>
      </div>
      <p class="bad notice" role="status">
        {isRefused && "That token is wrong, or has expired. Paste it without quotes."}
      </p>
      <p>It is the one that wrangler uses, and is kept in this tab only.</p>
    </form>
  );
}

function Checking({ signOut }: { signOut: () => void }) {
  const session = useLoad<Session>("/hearth/v1/session", 30_000);
  if (session.data) return <SignedIn session={session.data} signOut={signOut} />;
  return (
    <div id="enter">
      <Show from={session}>{() => null}</Show>
      <button type="button" onClick={signOut}>
        Sign out
      </button>
    </div>
  );
}

function App() {
  const [state, setState] = useState(sessionStorage.token ? "in" : "out");
  const leave = (why: string) => {
    sessionStorage.removeItem("token");
    setState(why);
  };
  useEffect(() => addEventListener("refused", () => leave("refused")), []);
  const enter = (token: string) => {
    // No header could hold any other character, so such a token cannot even be sent.
    if (!/^[ -~]+$/.test(token)) return leave("refused");
    sessionStorage.token = token;
    setState("in");
  };
  if (state === "in") return <Checking signOut={() => leave("out")} />;
  return <SignIn isRefused={state === "refused"} enter={enter} />;
}

document.documentElement.style.colorScheme = localStorage.theme ?? "";
render(<App />, document.body);
