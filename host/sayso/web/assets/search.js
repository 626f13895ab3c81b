// Search across sessions.

import { eventHref, get, href } from "./api.js";
import { h } from "./dom.js";
import { badge, count, empty, facts, failure, filterForm, load, notice, typeOf, when } from "./parts.js";

function marked({ snippet, marks }) {
  const characters = Array.from(snippet); // The server counts code points.
  let done = 0;
  const upTo = (end) => characters.slice(done, (done = Math.max(done, end))).join("");
  return [marks.map(([start, end]) => [upTo(start), h("mark", upTo(end))]), upTo(Infinity)];
}

const row = (hit) =>
  h("a.row.card", { href: eventHref(hit) },
    h("div.heading", typeOf(hit), badge(hit.surface), when(hit.time)),
    h("p.snippet", marked(hit)),
    facts(h("code", hit.citation), hit.turn && `turn ${hit.turn}`, hit.extension));

function rows(query, page) {
  const onclick = async () => {
    more.disabled = true;
    const next = await get(["search"], { ...query, cursor: page.cursor })
      .then((page) => rows(query, page), (error) => [failure(error)]);
    more.replaceWith(...next);
    next[0]?.focus();
  };
  const more = h("button.more", { onclick }, "More hits");
  return [...page.hits.map(row), ...(page.cursor ? [more] : [])];
}

async function results(query) {
  if (!query.text?.trim()) return empty("Search all sessions", "Type words, or parts of words, in the box above.");
  const page = await get(["search"], query);
  return [
    h("div.title", h("h1", `${count(page.total, "hit")} for `, h("q", query.text))),
    page.damaged.map((each) => notice("bad", `${each.session} is damaged, so hits may be missing`, each.problem)),
    page.total ? h("div.cards", rows(query, page)) : empty("Nothing found", "All the words must occur in one event."),
  ];
}

export function searchView(route) {
  let query;
  const list = h("div");
  const apply = (filters) => (location.hash = href(["search"], { text: query.text, ...filters }));
  const filters = filterForm(["session", "Session id"], apply);
  const update = ({ segments, parameters }) => {
    if (segments[0] !== "search") return false;
    filters.show((query = parameters));
    load(list, () => results(parameters));
    return true;
  };
  update(route);
  return { node: h("div.scroll", h("div.column", filters.node, list)), update };
}
