// A session's extensions: each revision as it was reviewed, and the receipts on a timeline.

import { get, href } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, cite, count, diff, empty, facts, load, notice, section, when } from "./parts.js";

const TONES = {
  running: "good", approved: "good", started: "assistant", "rolled-back": "assistant", pending: "warn",
  suspended: "warn", rejected: "bad", revoked: "bad", denied: "bad", failed: "bad",
};
const toneOf = (word) => TONES[word.replace("extension/", "")] ?? "system";

async function verification(session) {
  const found = await get(["sessions", session, "verification"]);
  const { ok, lines, unsealed, key, standing, message, hint } = found;
  if (!ok) return notice("bad", "Not verified", `${message}. ${hint ?? ""}`);
  const tail = unsealed ? ` The last ${count(unsealed, "line")} had no seal yet.` : "";
  const fit = `${found.receipts_only ? "The receipts of " : ""}${count(lines, "line")} fit the chain, the rules and key ${key}.${tail}`;
  if (standing === "present") return notice("good", "Verified", fit);
  return notice("warn", "Verified with a key that this machine does not hold", fit);
}

const items = (title, list) =>
  list.length > 0 &&
  section(title, list.map(({ heading, text }) => h("div.item", h("code", heading), h("p.prose", text))));

const reviewed = (review) => [
  h("p.prose.purpose", review.purpose),
  review.warnings.map((warning) => notice("warn", "Warning", warning)),
  section("Permissions",
    h("ul.powers",
      review.powers.map((power) => h("li", power.text, " ", power.new && badge("new", "warn"))),
      !review.powers.length && h("li", "None: only the standard library and a scratch folder"),
      review.dropped.map((text) => h("li.faint", h("s", text), " ", badge("dropped", "system"))),
      h("li.faint", review.limits))),
  items("Tools", review.tools), items("Prompts", review.prompts),
  items("Hooks", review.hooks), items("Commands", review.commands),
  review.diff && section(`Changes since ${review.baseline}`, diff(review.diff)),
];

async function revisionPane(session, extension, revision) {
  const found = await get(["sessions", session, "extensions", extension, revision]);
  const { approval, review } = found;
  const lines = found.source.replace(/\n$/, "").split("\n");
  return [
    h("h2", `${extension} ${revision}`, badge(found.status, toneOf(found.status))),
    facts(review && `defined by the ${review.author}`, h("code", found.hash)),
    h("div.approval", facts(...(approval
      ? [h("strong", `Approved by ${approval.person}`), approval.via, when(approval.time), cite(approval.citation)]
      : ["Never approved"]))),
    review ? reviewed(review) : notice("warn", "Its manifest cannot be read", found.problem),
    section("Source", h("pre.code.source", lines.map((line) => h("span", line, "\n")))),
  ];
}

const timeline = (receipts, revision) =>
  h("ol.timeline", receipts.map((receipt) =>
    h(receipt.revision === revision ? "li.chosen" : "li", { "data-tone": toneOf(receipt.type) },
      h("div", h("strong", receipt.revision), " ", receipt.outcome),
      facts(receipt.actor, when(receipt.time), cite(receipt.citation, `#${receipt.seq}`)))));

export function extensionsTab(session) {
  const verdict = h("div", notice("system", "Verifying…"));
  const content = h("div");
  let wanted, latest;

  const menu = (extensions, extension, revision) =>
    h("nav.menu", { "aria-label": "Revisions" }, extensions.map(({ id, revisions }) => [
      h("a.row.name", { href: href(["s", session, "extensions", id]) }, id),
      revisions.toReversed().map((each) => h("a.row", {
        href: href(["s", session, "extensions", id, each.revision]),
        "aria-current": id === extension && each.revision === revision && "true",
      }, each.revision, badge(each.status, toneOf(each.status)))),
    ]));

  async function layout([name, number]) {
    const extensions = await get(["sessions", session, "extensions"]);
    if (!extensions.length) return empty("No extensions", "Nothing was defined in this session.");
    const { id, revisions, receipts } = extensions.find((each) => each.id === name) ?? extensions[0];
    const revision = number || revisions.at(-1)?.revision;
    const pane = h("div.revision");
    if (revision) await load(pane, () => revisionPane(session, id, revision));
    else fill(pane, empty(id, "No revision of it was ever defined."));
    return h("div.extensions", menu(extensions, id, revision), pane, section("Receipts", timeline(receipts, revision)));
  }

  async function show(segments) {
    const refocus = content.contains(document.activeElement);
    await load(content, () => layout((wanted = segments)));
    if (refocus) content.querySelector("[aria-current]")?.focus({ preventScroll: true });
  }

  /** Verifying reads the whole ledger, so it is done again only when there is a new receipt. */
  async function grow() {
    const page = await get(["events"], { session, type: "extension", limit: 1 }).catch(() => null);
    const [before, now] = [latest, (latest = page?.events[0]?.seq ?? 0)];
    if (before === now) return;
    load(verdict, () => verification(session));
    if (before !== undefined) show(wanted);
  }

  grow();
  return { node: h("div.scroll", h("div.column.broad", verdict, content)), show, grow };
}
