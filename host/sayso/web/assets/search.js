// Search across sessions.

import { about, eventHref, get, href } from "./api.js";
import { h } from "./dom.js";
import { filterForm } from "./filters.js";
import { badge, count, doubtOf, empty, facts, line, load, typeOf, when, whole } from "./parts.js";
import { rove } from "./rows.js";
import { failures, passed } from "./verdict.js";

const PAGE = 20;

function marked({ snippet, marks }) {
  const characters = Array.from(snippet); // The server counts code points.
  let done = 0;
  const upTo = (end) => characters.slice(done, (done = Math.max(done, end))).join("");
  return [marks.map(([start, end]) => [upTo(start), h("mark", upTo(end))]), upTo(Infinity)];
}

const row = (hit) =>
  h("a.row.card", { href: eventHref(hit), "data-id": hit.citation, "data-doubt": hit.doubt },
    h("div.heading", typeOf(hit), doubtOf(hit) || badge(hit.surface), when(hit.time)),
    h("p.snippet", marked(hit)),
    facts(h("code", hit.session), line(hit), hit.turn && `turn ${hit.turn}`, hit.extension));

/** Go on from the pages that are `found` so far, until they hold so many hits. */
async function gather(query, wanted, found = { hits: [], failing: {} }) {
  do {
    const page = await get(["search"], { ...query, cursor: found.cursor, limit: wanted - found.hits.length });
    found = { ...page, hits: [...found.hits, ...page.hits], failing: { ...found.failing, ...page.failing } };
  } while (found.cursor && found.hits.length < wanted);
  return { ...found, query };
}

export function searchView() {
  let query;
  const list = h("div");
  const filters = filterForm(["session", "Session id"], (chosen) => {
    location.hash = href(["search"], { text: query.text, ...chosen });
  });

  function draw(found) {
    if (!found) return empty("Search all sessions", "Type words, or parts of words, in the box above.");
    const onclick = async () => {
      await load(list, gather(found.query, found.hits.length + PAGE, found), draw);
      list.querySelectorAll(".row")[found.hits.length]?.focus();
    };
    return [
      h("div.title", h("h2", `${count(found.total, "hit")} for “${found.query.text}”`)),
      about.export && passed(about.export),
      failures(found.failing, "Its hits may be missing or forged."),
      found.total
        ? rove(h("div.cards.rows", found.hits.map(row)))
        : empty("Nothing found", "All the words must occur in one event."),
      found.cursor && h("button.more", { onclick }, "More hits"),
    ];
  }

  async function show({ parameters }, place) {
    filters.show((query = parameters));
    const wanted = place?.rows || Number(query.limit) || PAGE;
    await load(list, query.text?.trim() ? gather(query, wanted) : Promise.resolve(null), draw);
    node.scrollTo(0, 0);
  }

  const node = whole("Search results", h("div.column", filters.node, list));
  return { node, show, fits: ({ segments }) => segments[0] === "search" };
}
