// The list of sessions. It shows at once, and gains the verdicts when every ledger has been verified.

import { get, href } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, capital, count, empty, facts, failure, scrolling, titleOf, when } from "./parts.js";
import { rove } from "./rows.js";
import { verdictBadge } from "./verdict.js";

const AT_ONCE = 200;

const row = ({ id, title, parent, running, verdict, updated, workspace, problem }) =>
  h("a.row.card", { href: href(["s", id, "chat"]), "data-id": id },
    h("div.heading",
      h(title ? "strong" : "span.faint", titleOf({ title })),
      parent && badge("fork", "system"),
      running && badge("running", "assistant"),
      verdict ? verdictBadge(verdict) : badge("verifying…", "system"),
      !running && verdict?.unsealed > 0 && badge(count(verdict.unsealed, "unsigned line"), "unsigned"),
      when(updated)),
    facts(h("code", id), workspace, problem && capital(problem)));

export function sessionsView() {
  const label = "Filter by title, folder or verdict";
  const filter = h("input", {
    type: "search", name: "filter", placeholder: label, "aria-label": label, "aria-keyshortcuts": "f",
  });
  const [title, list] = [h("h1", "Sessions"), h("div.rows")];
  let sessions = [];
  let most = AT_ONCE;

  function draw() {
    const text = filter.value.toLowerCase();
    const words = (each) => `${each.id} ${each.title} ${each.workspace} ${each.verdict?.word ?? ""}`.toLowerCase();
    const found = sessions.filter((each) => words(each).includes(text));
    const failing = sessions.filter((each) => each.verdict?.ok === false).length;
    const onclick = () => {
      const first = most;
      most += AT_ONCE;
      draw();
      list.querySelectorAll(".row")[first].focus();
    };
    fill(title, count(sessions.length, "session"), failing > 0 && [" ", badge(`${failing} not verified`, "bad")]);
    rove(fill(list,
      found.length > 0 && h("div.cards", found.slice(0, most).map(row)),
      found.length > most && h("button.more", { onclick }, "Older sessions"),
      !sessions.length && empty("No sessions yet", "Run sayso in a project, then reload."),
      sessions.length > 0 && !found.length && empty("No session fits")));
  }

  const take = (parameters) =>
    get(["sessions"], parameters).then((found) => ((sessions = found), draw()), (error) => fill(list, failure(error)));

  async function show({ parameters }, place) {
    filter.value = parameters.filter ?? "";
    most = Math.max(AT_ONCE, place?.rows ?? 0);
    await take({ unjudged: true });
    take();
    return list.querySelector(".row");
  }

  filter.addEventListener("input", () => {
    history.replaceState(history.state, "", href([""], { filter: filter.value }));
    draw();
  });
  const node = scrolling("Sessions", h("div.column", h("div.title", title, filter), list));
  return { node, show, fits: ({ segments }) => segments[0] === "" };
}
