// The forks that led to a session, and those that came from it.

import { get, href } from "./api.js";
import { h } from "./dom.js";
import { badge, cite, count, facts, load, when } from "./parts.js";

const card = (relative, own) =>
  h(relative.missing ? "div.relative.missing" : "div.relative", { "aria-current": own && "true" },
    h("div.heading",
      relative.missing
        ? [h("span", "A session that is no longer here"), badge("missing", "warn")]
        : h("a.row", { href: href(["s", relative.id, own ? "chat" : "lineage"]) }, relative.title || "Untitled"),
      own && badge("this session", "good"),
      relative.problem && badge("damaged", "bad"),
      relative.created && when(relative.created)),
    facts(h("code", relative.id), relative.forked_at && ["forked at ", cite(relative.forked_at)], relative.problem));

async function tree(session) {
  const family = await get(["sessions", session, "lineage"]);
  const root = h("ul.tree");
  const branches = new Map();
  const place = (relative, branch) => {
    branches.set(relative.id, h("ul"));
    branch.append(h("li", card(relative, relative.id === session), branches.get(relative.id)));
    return branches.get(relative.id);
  };
  [...family.ancestors.toReversed(), family.session].reduce((branch, relative) => place(relative, branch), root);
  for (const relative of family.descendants) place(relative, branches.get(relative.parent));
  const alone = branches.size === 1 && "This session is no fork, and has none.";
  return [root, h("p.faint", alone, family.omitted > 0 && `${count(family.omitted, "more session")} not shown.`)];
}

export function lineageTab(session) {
  const column = h("div.column");
  return { node: h("div.scroll", column), show: () => load(column, () => tree(session)) };
}
