// The forks that led to a session, and those that came from it.

import { about, get, href } from "./api.js";
import { h } from "./dom.js";
import { badge, count, facts, lineLink, load, scrolling, titleOf, when } from "./parts.js";
import { verdictBadge } from "./verdict.js";

const ABSENT = about.export ? "A session that this export does not hold" : "A session that is no longer here";

function forkedAt(citation) {
  const [session, seq] = citation.split(":");
  return ["forked after ", lineLink({ session, seq: Number(seq) }), " of its parent"];
}

const card = (relative, own) =>
  h(relative.missing ? "div.relative.missing" : "div.relative", { "aria-current": own && "true" },
    h("div.heading",
      relative.missing
        ? [h("span", ABSENT), badge("missing", "warn")]
        : h("a.row", { href: href(["s", relative.id, own ? "chat" : "lineage"]) }, titleOf(relative)),
      own && badge("this session", "assistant"),
      relative.verdict?.ok === false && verdictBadge(relative.verdict),
      relative.created && when(relative.created)),
    facts(h("code", relative.id), relative.forked_at && forkedAt(relative.forked_at), relative.problem));

function tree(family) {
  const root = h("ul.tree");
  const branches = new Map();
  const place = (relative, branch) => {
    branches.set(relative.id, h("ul"));
    branch.append(h("li", card(relative, relative.id === family.session.id), branches.get(relative.id)));
    return branches.get(relative.id);
  };
  [...family.ancestors.toReversed(), family.session].reduce((branch, relative) => place(relative, branch), root);
  for (const relative of family.descendants) place(relative, branches.get(relative.parent));
  const alone = branches.size === 1 && "This session is no fork, and has none.";
  return [root, h("p.faint", alone, family.omitted > 0 && `${count(family.omitted, "more session")} not shown.`)];
}

export function lineageTab(session) {
  const column = h("div.column");

  async function show() {
    await load(column, get(["sessions", session, "lineage"]), tree);
    return column.querySelector("[aria-current] .row");
  }

  function changed({ overview, before, stale }) {
    if (stale || overview.neighbours !== before.neighbours || overview.title !== before.title) show();
  }

  return { node: scrolling("Lineage", column), show, changed };
}
