// One revision: its approvals, and the server's review of it, which is the object that the terminal draws.

import { revisionHref } from "./api.js";
import { h } from "./dom.js";
import {
  badge, capital, diff, doubtOf, facts, hashLink, line, lineLink, notice, section, source, when,
} from "./parts.js";

const AUTHORS = {
  model: "written by the model", person: "defined by the person", host: "from the library",
  workspace: "found in the workspace",
};
const TONES = {
  running: "good", approved: "good", pending: "warn", suspended: "warn", rejected: "bad", revoked: "bad",
  unverified: "unverified",
};

export const statusBadges = ({ status, blocked }) =>
  [blocked && badge("blocked", "bad"), badge(status, blocked ? "system" : (TONES[status] ?? "system"))];

const items = (title, list) =>
  list.length > 0 &&
  section(title, list.map(({ heading, text }) => h("div.item", h("code", heading), h("p.prose", text))));

const lines = (title, list) => list.length > 0 && section(title, h("ul.powers", list.map((each) => h("li", each))));

function bound({ grants: { read, write, powers }, lock, signers }) {
  const pairs = [
    ...(signers ?? []).map(({ person, key, time }) => ["signed by", [`${person}, `, when(time), h("br"), key]]),
    ...read.map((path) => ["read", path]),
    ...write.map((path) => ["write", path]),
    ...(powers ?? []).map((each) => [each.split(":", 1)[0], each.slice(each.indexOf(":") + 1)]),
    ...(lock ? [["packages", lock]] : []),
  ];
  return pairs.length > 0 && h("dl.fields", pairs.map(([name, text]) => [h("dt", name), h("dd", h("code", text))]));
}

function approval(each, asked) {
  const { ended, seq, signers, person, via } = each;
  const here = asked.at != null;
  const who = signers ? `on the signatures of ${signers.map((it) => it.person).join(", ")}` : `by ${person}`;
  return h("div.approval", { "data-tone": each.doubt ?? (ended ? "system" : "good") },
    h("div.heading", h("strong", `Approved ${who}`), doubtOf(each),
      here && badge(`in force at ${line({ seq: asked.at })}`, "assistant")),
    facts(`via ${via}`, when(each.time), lineLink(each),
      ended && [ended.type === "extension/approved" ? "replaced" : ended.outcome, " on ", lineLink(ended)],
      !here && h("a", { href: revisionHref({ ...asked, at: seq }) }, "review as approved")),
    bound(each));
}

/** When a line is asked about, only the approval that was in force there is shown. */
function approvals(found, asked) {
  if (asked.at == null) {
    const all = found.approvals.toReversed().map((each) => approval(each, asked));
    const never = found.verified ? "Never approved" : "Not approved, as far as the ledger verifies";
    return all.length ? all : h("div.approval", h("span.faint", never));
  }
  const today = h("a", { href: revisionHref({ ...asked, at: null }) }, "See it today, with all its approvals");
  const none = h("div.approval", h("strong", `No approval was in force at ${line({ seq: asked.at })}`));
  return [found.approval ? approval(found.approval, asked) : none, facts(today)];
}

function comparison(review, asked, names) {
  const onchange = ({ target }) => (location.hash = revisionHref(asked, target.value));
  const others = names.filter((name) => name !== asked.revision);
  const own = review.baseline ? `${review.baseline}, the last approved` : "nothing";
  const usual = asked.against ? "the last approved" : own;
  const options = others.map((name) => new Option(name, name, false, name === asked.against));
  const choice = h("select", { name: "against", "aria-keyshortcuts": "v", onchange }, new Option(usual, ""), options);
  return others.length > 0 && h("label.comparison", "Compared with", choice);
}

const reviewed = (review) => [
  review.warnings.map((warning) => notice("warn", "Take care", warning)),
  section("It may",
    h("ul.powers",
      review.powers.map((power) => h("li", power.text, " ", power.new && badge("new", "warn"))),
      !review.powers.length && h("li", "Nothing beyond the standard library and a private scratch folder"),
      review.dropped.map((text) => h("li.faint", h("s", text), " ", badge("dropped", "system"))),
      h("li.faint", `Use up to ${review.limits}`))),
  items("Tools", review.tools), items("Prompts", review.prompts),
  items("Hooks", review.hooks), items("Commands", review.commands),
  lines("Checks that must pass before it starts", review.checks),
  review.baseline && section(`Changes from ${review.baseline}`,
    review.diff ? diff(review.diff) : h("p.faint", "The source is the same.")),
];

/** `asked` names the revision, and may say `at` which seq and `against` which of the `names` to read it. */
export function revisionPane(found, asked, names) {
  const { review, blocked } = found;
  return [
    h("h2", `${asked.extension} ${asked.revision}`, statusBadges(found)),
    facts(review && AUTHORS[review.author], hashLink(found.hash)),
    blocked && notice("bad", "Blocked", capital(blocked)),
    found.status === "unverified" && notice("bad", "Not verified", "The ledger fails before this revision is defined."),
    approvals(found, asked),
    review
      ? [h("p.prose.purpose", review.purpose), comparison(review, asked, names), reviewed(review)]
      : notice("warn", "It cannot be reviewed", found.problem),
    section("Source", source(found.source)),
    review && lines("Sandbox", review.sandbox),
  ];
}
