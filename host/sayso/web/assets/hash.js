// One hash across all sessions: its source, who approved it, where it ran and what it reached.

import { eventHref, get, href, revisionHref } from "./api.js";
import { h } from "./dom.js";
import {
  badge, capital, count, facts, hashLink, load, notFound, notice, scrolling, section, sessionLink, source, when,
} from "./parts.js";
import { rove } from "./rows.js";
import { failures } from "./verdict.js";

const cards = (title, rows, otherwise) =>
  section(title, rows.length ? rove(h("div.cards.rows", rows)) : h("p.faint", otherwise));

const card = (address, heading, time, ...told) =>
  h("a.row.card", { href: address }, h("div.heading", heading, time && when(time)), facts(...told));

const place = ({ session, seq }) => [h("code", session), `line ${seq + 1}`];

function approval(each) {
  const who = each.signers.length ? `The signatures of ${each.signers.join(", ")}` : each.person;
  return card(eventHref(each), h("strong", who), each.time, ...place(each), each.via);
}

const refusal = (each) => card(eventHref(each), badge(each.how, "bad"), each.time, ...place(each));

const definition = (each) =>
  card(revisionHref(each), h("strong", `${each.extension} ${each.revision}`), each.time, ...place(each));

const uses = (title, used, otherwise) =>
  section(title, Object.keys(used).length
    ? h("div.cards", Object.entries(used).map(([name, sessions]) =>
      h("div.card", h("code", name), facts(...sessions.map((id) => sessionLink(id, "extensions"))))))
    : h("p.faint", otherwise));

function code(found) {
  const run = ({ session, workspace, first, last, calls }) => {
    const extension = found.defined.find((each) => each.session === session)?.extension;
    return card(href(["s", session, "trajectory"], { extension }), h("strong", workspace), null,
      h("code", session), count(calls, "call"), [when(first), " to ", when(last)]);
  };
  return [
    h("div.heading", h("h1", found.ids.join(", ")), found.blocked && badge("blocked", "bad")),
    facts(h("code", found.hash)),
    found.blocked && notice("bad", "Blocked", capital(found.blocked)),
    h("h2.unseen", "Across all sessions"),
    cards("Who approved it", found.approvals.map(approval), "Nobody."),
    found.refusals.length > 0 && cards("Where it was refused", found.refusals.map(refusal)),
    cards("Where it ran", found.runs.map(run), "Nowhere."),
    uses("What it reached", found.hosts, "No endpoint."),
    uses("Programs that it ran", found.programs, "None."),
    cards("Where it was defined", found.defined.map(definition), "Nowhere. It was only asked for."),
    found.source != null && section("Source", source(found.source)),
  ];
}

const several = (found) => [
  h("h1", `${found.length} hashes begin so`),
  found.map((each) => facts(hashLink(each.hash), each.ids.join(", "))),
];

function page({ found, verified, failing, blocked }) {
  const left = Object.keys(failing).length;
  return [
    left > 0 && notice("warn", `${count(left, "ledger")} did not verify`, "This page may be incomplete. See its end."),
    blocked && notice("bad", "Blocked", capital(blocked)),
    found.length > 1 && several(found),
    found.length === 1 && code(found[0]),
    !found.length && notFound("No session has code with this hash."),
    h("p.faint", `This rests on ${count(verified, "verified session")}.`),
    failures(failing, "Only what a good seal signs of it is counted here."),
  ];
}

export function hashView() {
  const column = h("div.column");

  async function show({ segments: [, hash = ""] }) {
    document.title = `${hash.slice(0, 12)} · sayso`;
    await load(column, get(["hashes", hash]), page);
  }

  return { node: scrolling("Hash", column), show, fits: ({ segments }) => segments[0] === "hash" };
}
