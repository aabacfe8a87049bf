// The entry point. It renders the header, and the screen that the route selects.

import { type ComponentChildren, render } from "preact";
import { useMemo } from "preact/hooks";
import { embedded, fetchDocument, isSaved, usePolled } from "./api";
import type { Overview, Session } from "./documents";
import { Drafting, NewRun } from "./draft/new-run";
import { Experiment, Experiments } from "./experiments";
import { Header } from "./header";
import { Queue } from "./lists/queue";
import { Runs } from "./lists/runs";
import { SessionContext, useKeys, useRoute } from "./route";
import { LiveRun, SavedRun } from "./run/screen";
import { SignIn } from "./sign-in";
import { Theme, useTheme } from "./theme";
import { useToken } from "./token";

const SESSION_POLL_MS = 2000;

interface PageProps {
  route: string[];
  header: ComponentChildren;
}

function LiveScreen({ route: [screen, id, ...selection] }: { route: string[] }) {
  if (screen === "experiments") return id ? <Experiment key={id} id={id} /> : <Experiments />;
  if (screen === "new") return id ? <Drafting key={id} id={id} /> : <NewRun />;
  if (screen === "runs" && id) return <LiveRun key={id} id={id} selection={selection} />;
  return screen === "queue" ? <Queue /> : <Runs />;
}

const fetchSession = () => fetchDocument<Session>("session");

function SignedInPage({ route, header }: PageProps) {
  const session = usePolled(fetchSession, SESSION_POLL_MS).value;
  return (
    <SessionContext.Provider value={session}>
      {header}
      <LiveScreen route={route} />
    </SessionContext.Provider>
  );
}

function LivePage({ route, header }: PageProps) {
  const token = useToken();
  // All loaded documents are state of this component's descendants. They are therefore dropped when
  // the token is refused, and the key drops them when it is replaced.
  if (token && !token.isRefused) {
    return <SignedInPage key={token.secret} route={route} header={header} />;
  }
  return (
    <>
      {header}
      <SignIn refused={token} />
    </>
  );
}

function SavedPage({ route: [screen, id, ...selection], header }: PageProps) {
  const run = useMemo(() => embedded<Overview>("overview").report.run, []);
  const isOtherRun = screen === "runs" && !!id && !run.startsWith(id.toLowerCase());
  return (
    <>
      {header}
      {isOtherRun && (
        <p class="alert" role="alert">
          This link is for run {id.slice(0, 8)}, but this file holds run {run.slice(0, 8)}.
        </p>
      )}
      <SavedRun selection={screen === "runs" && !isOtherRun ? selection : []} />
    </>
  );
}

function App() {
  const route = useRoute();
  const [theme, switchTheme] = useTheme();
  useKeys({ t: switchTheme });
  const Page = isSaved ? SavedPage : LivePage;
  const header = (
    <Header screen={route[0]}>
      <button type="button" class="quiet" onClick={switchTheme}>
        {theme === "dark" ? "Light" : "Dark"}
      </button>
    </Header>
  );
  return (
    <Theme.Provider value={theme}>
      <Page route={route} header={header} />
    </Theme.Provider>
  );
}

render(<App />, document.getElementById("page") ?? document.body);
