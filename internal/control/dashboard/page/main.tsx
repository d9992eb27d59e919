// Signs the user in, and shows the page that the URL names.

import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Accounts } from "./accounts";
import { Nodes, Rings } from "./cluster";
import { Hostnames } from "./hostnames";
import { Show, useLoad } from "./load";
import { Heading, Tabs } from "./parts";
import { Rooms } from "./rooms";
import { accountURL, go, parameter, root, usePath } from "./router";
import { Storage } from "./storage";
import { type Account, allows, type Session } from "./types";
import { Usage } from "./usage";
import { WorkerPage, workerTabs } from "./worker";
import { Workers } from "./workers";
import { Workflows } from "./workflows";

const Absent = ({ title = "This page was not found" }: { title?: string }) => (
  <>
    <Heading title={title} />
    <a href={`${root}/`}>Go to your start page</a>
  </>
);

function AccountPage({ session, path: [account, section, ...rest] }: { session: Session; path: string[] }) {
  if (!session.token.operator && account !== session.token.account)
    return <Absent title="This page is another account's" />;
  if (section === "storage") return <Storage account={account} path={rest} />;
  if (section === "workflows") return <Workflows account={account} path={rest} />;
  if (section === "hostnames") return <Hostnames account={account} />;
  if (section === "usage") return <Usage session={session} account={account} />;
  if (section === "workers" && rest[0] && workerTabs.includes(rest[1])) {
    return <WorkerPage session={session} worker={{ account, name: rest[0] }} tab={rest[1]} />;
  }
  if (section === "namespaces" && rest[2] && workerTabs.includes(rest[3])) {
    return <WorkerPage session={session} worker={{ account, namespace: rest[0], name: rest[2] }} tab={rest[3]} />;
  }
  return <Absent />;
}

function Page({ session, path, accountName }: { session: Session; path?: string[]; accountName: string }) {
  if (!path) return <Absent />;
  const [first, ...rest] = path;
  if (!first) return <Workers session={session} accountName={accountName} />;
  if (first === "rooms") return <Rooms />;
  if (first === "accounts" && rest[0]) return <AccountPage session={session} path={rest} />;
  if (session.token.operator && first === "nodes") return <Nodes />;
  if (session.token.operator && first === "rings") return <Rings />;
  if (session.token.operator && first === "accounts") return <Accounts own={session.token.account} />;
  return <Absent />;
}

/** Has the URL of each section that the token may see. */
function sectionsOf(session: Session, account: string): Record<string, string | false | undefined> {
  const { operator, workers } = session.token;
  const readsAllWorkers = allows(session, "workers") && !workers;
  return {
    Workers: allows(session, "workers") && `${root}/`,
    Storage: allows(session, "storage") && `${accountURL(account)}/storage`,
    Workflows: readsAllWorkers && `${accountURL(account)}/workflows`,
    Hostnames: allows(session, "zones") && `${accountURL(account)}/hostnames`,
    Rooms: allows(session, "zones") && `${root}/rooms`,
    Usage: readsAllWorkers && `${accountURL(account)}/usage`,
    Nodes: operator && `${root}/nodes`,
    Rings: operator && `${root}/rings`,
    Accounts: operator && `${root}/accounts`,
  };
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
  // The operator can be in any account.
  const named = path?.[0] === "accounts" ? path[1] : parameter("account");
  const account = (session.token.operator && named) || session.token.account;
  const accounts = useLoad<Account[]>(account === session.token.account ? undefined : "/hearth/v1/accounts");
  const other = accounts.data?.find(({ id }) => id === account);
  const accountName = account === session.token.account ? session.account_name : (other?.name ?? account);
  const sections = sectionsOf(session, account);
  // The root is the list of Workers, which not every token may see.
  const start = path?.length === 0 && !sections.Workers && Object.values(sections).find(Boolean);
  useEffect(() => {
    if (start) go(start, true);
  }, [start]);
  return (
    <>
      <header>
        <b class="brand">Hearth</b>
        <span id="account">
          {accountName}
          {other?.suspended && <span class="bad"> is suspended</span>}
        </span>
        <button type="button" onClick={toggleTheme}>
          Light or dark
        </button>
        <button type="button" onClick={signOut}>
          Sign out
        </button>
      </header>
      <Tabs
        label="Sections"
        links={sections}
        current={path?.[2] === "workers" || path?.[2] === "namespaces" ? "Workers" : undefined}
      />
      <main>{!start && <Page key={location.pathname} session={session} path={path} accountName={accountName} />}</main>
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
  const signOut = () => {
    // Whoever signs in next may have another account.
    go(`${root}/`);
    leave("out");
  };
  if (state === "in") return <Checking signOut={signOut} />;
  return <SignIn isRefused={state === "refused"} enter={enter} />;
}

document.documentElement.style.colorScheme = localStorage.theme ?? "";
render(<App />, document.body);
