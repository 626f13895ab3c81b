// The frame around the views of one session: its figures, its verdict, its tabs, and the stream of its changes.
//
// A tab is `{node, show, changed}`. `show(segments, parameters, place)` is given the rest of the address. `changed`
// is given the new overview, the one `before`, and whether events that are already shown have gone `stale`.

import { about, apiUrl, get, href, receiptsOnly } from "./api.js";
import { chatTab } from "./chat.js";
import { fill, h, markCurrent } from "./dom.js";
import { extensionsTab } from "./extensions.js";
import { lineageTab } from "./lineage.js";
import { badge, capital, count, facts, failure, lineLink, notice, titleOf, tokens } from "./parts.js";
import { trajectoryTab } from "./trajectory.js";
import { failed, verdictBadge } from "./verdict.js";

const TABS = new Map([
  ["chat", chatTab],
  ["trajectory", trajectoryTab],
  ["extensions", extensionsTab],
  ["lineage", lineageTab],
]);

function heading({ id, title, workspace, events, turns, usage, verdict, running }) {
  const figures = receiptsOnly ? [] : [count(turns, "turn"), count(events, "line"), tokens(usage)];
  document.title = `${title || id} · sayso`;
  return [
    h("div.heading", h("h1", titleOf({ title })), verdictBadge(verdict),
      running && badge("running", "assistant"), about.export && badge("export", "system")),
    facts(h("code", id), workspace, ...figures),
  ];
}

function banner({ id, events, verdict, running, interrupted }) {
  if (!verdict.ok) return failed(id, verdict, events);
  if (running || !(verdict.unsealed || interrupted)) return null;
  const first = lineLink({ session: id, seq: verdict.lines - verdict.unsealed });
  const title = interrupted ? `The session was cut off in turn ${interrupted}` : "The ledger ends without a seal";
  return notice("warn", title,
    verdict.unsealed > 0 && ["From ", first, " on, its lines fit the chain but are not signed."]);
}

export function sessionView({ segments: [, id] }) {
  const head = h("div", h("h1", "Reading the ledger…"), facts(h("code", id)));
  const [warning, body] = [h("div"), h("div.body")];
  const link = (name, number) => h("a", { href: href(["s", id, name]), "aria-keyshortcuts": number + 1 }, name);
  const links = new Map([...TABS.keys()].map((name, number) => [name, link(name, number)]));
  const live = h("span.live", { role: "status" });
  const tabs = h("nav.tabs", { "aria-label": "Views" }, [...links.values()], live);
  let tab, tabName, known, warned, stream, closed;

  function warn(key, content) {
    if (warned !== (warned = JSON.stringify(key))) fill(warning, content); // A screen reader repeats each new alert.
  }

  function describe(overview) {
    const { verdict, running, interrupted } = (known = overview);
    fill(head, heading(overview));
    warn(verdict.ok && running ? null : [verdict, interrupted], banner(overview));
  }

  function changed(overview) {
    const before = known;
    describe(overview);
    if (JSON.stringify(overview) === JSON.stringify(before)) return;
    const marks = ({ verdict, running, surfaces }) =>
      JSON.stringify([verdict.ok ? !running && verdict.unsealed > 0 : verdict, surfaces]);
    tab?.changed({ overview, before, stale: marks(overview) !== marks(before) || overview.events < before.events });
  }

  function status(text) {
    fill(live, text).dataset.tone = text === "following" ? "system" : "bad";
  }

  // A browser allows a host few connections, so a page that is out of sight gives its stream up.
  function follow() {
    stream?.close();
    if (document.hidden || closed || !known || about.export) return;
    stream = new EventSource(apiUrl(["sessions", id, "live"]));
    stream.onopen = () => status("following");
    stream.onmessage = (message) => changed(JSON.parse(message.data));
    stream.onerror = () => {
      status("disconnected");
      const lost = (error) => warn(error, notice("bad", capital(error.message), "What is shown may be out of date."));
      get(["sessions", id]).catch(lost);
    };
  }

  const ready = get(["sessions", id]).then((overview) => {
    if (closed) return;
    describe(overview);
    if (receiptsOnly) links.get("chat").remove();
    follow();
  }, (error) => {
    tabs.remove();
    fill(head, h("h1", id));
    fill(body, failure(error));
  });

  async function show({ segments: [, , name = "chat", ...rest], parameters }, place) {
    if (!known) await ready;
    if (!known) return null;
    if (!links.get(name).parentNode) return location.replace(links.get("extensions").href);
    if (name !== tabName) fill(body, (tab = TABS.get((tabName = name))(id, known)).node);
    markCurrent(tabs, links.get(name));
    return tab.show(rest, parameters, place);
  }

  function close() {
    closed = true;
    stream?.close();
    document.removeEventListener("visibilitychange", follow);
  }

  document.addEventListener("visibilitychange", follow);
  const fits = (route) => namesSession(route) && route.segments[1] === id;
  return { node: h("div.session", h("header.top", head, warning, tabs), body), fits, show, close };
}

export const namesSession = ({ segments: [kind, id, name = "chat"] }) => kind === "s" && id && TABS.has(name);
