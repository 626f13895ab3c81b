// The frame around the views of one session: its figures, its tabs, and the stream that says when it has grown.
//
// A tab is `{node, show, grow?}`. `show(segments, parameters)` is given the rest of the address.

import { apiUrl, get, href } from "./api.js";
import { chatTab } from "./chat.js";
import { fill, h, markCurrent } from "./dom.js";
import { extensionsTab } from "./extensions.js";
import { lineageTab } from "./lineage.js";
import { count, facts, failure, notice, tokens } from "./parts.js";
import { trajectoryTab } from "./trajectory.js";

const TABS = new Map([
  ["chat", chatTab],
  ["trajectory", trajectoryTab],
  ["extensions", extensionsTab],
  ["lineage", lineageTab],
]);

function heading({ id, title, workspace, events, turns, usage, problem, export: exported }) {
  const figures = exported === "receipts" ? [] : [count(turns, "turn"), count(events, "event"), tokens(usage)];
  title ||= exported === "receipts" ? "Receipts only" : "";
  document.title = `${title || id} · sayso`;
  return [
    h("h1", title || "Untitled"),
    facts(h("code", id), workspace, ...figures, exported && "from an export"),
    problem && notice("bad", "This ledger is damaged", problem),
  ];
}

export function sessionView(route) {
  const id = route.segments[1];
  const head = h("div", h("h1", "Reading the ledger…"), facts(h("code", id)));
  const links = new Map([...TABS.keys()].map((name) => [name, h("a", { href: href(["s", id, name]) }, name)]));
  const live = h("span.live", { role: "status" });
  const tabs = h("nav.tabs", { "aria-label": "Views" }, [...links.values()], live);
  const body = h("div.body");
  let tab, tabName, known, stream;

  function update(next) {
    const [kind, session, name = "chat", ...rest] = next.segments;
    if (kind !== "s" || session !== id || !TABS.has(name)) return false;
    if (name !== tabName) fill(body, (tab = TABS.get(name)(id)).node);
    [route, tabName] = [next, name];
    markCurrent(tabs, links.get(name));
    tab.show(rest, next.parameters);
    return true;
  }

  function changed(overview) {
    fill(head, heading(overview));
    live.hidden = Boolean(overview.export);
    if (overview.export === "receipts") {
      links.get("chat").remove();
      if (tabName === "chat") location.replace(links.get("extensions").href);
    }
    if (known && (overview.events < known.events || overview.problem !== known.problem)) {
      tabName = null; // What is shown may no longer be in the ledger.
      update(route);
    } else if (overview.events !== known?.events) tab.grow?.();
    known = overview;
  }

  function status(text) {
    fill(live, text).dataset.tone = text === "following" ? "good" : "bad";
  }

  // A browser allows a host few connections, so a page that is out of sight gives its stream up.
  function follow() {
    stream?.close();
    if (document.hidden) return;
    stream = new EventSource(apiUrl(["sessions", id, "live"]));
    stream.onopen = () => status("following");
    stream.onmessage = (message) => changed(JSON.parse(message.data));
    stream.onerror = () => {
      status("disconnected");
      get(["sessions", id]).catch((error) => fill(head, known && heading(known), failure(error)));
    };
  }

  function close() {
    stream?.close();
    document.removeEventListener("visibilitychange", follow);
  }

  if (!update(route)) return null;
  follow();
  document.addEventListener("visibilitychange", follow);
  return { node: h("div.session", h("header", head, tabs), body), update, close };
}
