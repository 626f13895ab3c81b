// The list of sessions.

import { get, href } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, count, empty, facts, load, when } from "./parts.js";

const AT_ONCE = 200;

const row = (session) =>
  h("a.row.card", { href: href(["s", session.id, "chat"]) },
    h("div.heading",
      h(session.title ? "strong" : "span.faint", session.title || "Untitled"),
      session.parent && badge("fork", "system"),
      session.problem && badge("damaged", "bad"),
      when(session.updated)),
    facts(h("code", session.id), session.workspace, session.problem));

function listing(sessions) {
  const list = h("div.cards");
  const show = (text, most = AT_ONCE) => {
    const found = sessions.filter((each) => `${each.id} ${each.title} ${each.workspace}`.toLowerCase().includes(text));
    const more = h("button.more", { onclick: () => show(text, most + AT_ONCE) }, "Older sessions");
    fill(list, found.slice(0, most).map(row), found.length > most && more, !found.length && empty("No session fits"));
  };
  show("");
  const label = "Filter by title or folder";
  const oninput = (event) => show(event.target.value.toLowerCase());
  const filter = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  return [h("div.title", h("h1", count(sessions.length, "session")), filter), list];
}

export function sessionsView() {
  const column = h("div.column");
  load(column, async () => {
    const sessions = await get(["sessions"]);
    return sessions.length ? listing(sessions) : empty("No sessions yet", "Run sayso in a project, then reload.");
  });
  return { node: h("div.scroll", column) };
}
