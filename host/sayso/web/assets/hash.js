// One hash across all sessions: its source, who approved it, where it ran and what it reached.

import { about, eventHref, get, href, receiptsOnly, revisionHref } from "./api.js";
import { h } from "./dom.js";
import {
  badge, capital, count, facts, hashLink, line, load, notFound, notice, section, source, when, whole,
} from "./parts.js";
import { rove } from "./rows.js";
import { failures, passed } from "./verdict.js";

const cards = (title, rows, otherwise) =>
  section(title, rows.length ? rove(h("div.cards.rows", rows)) : h("p.faint", otherwise));

const card = (address, heading, time, ...told) =>
  h("a.row.card", { href: address }, h("div.heading", heading, time && when(time)), facts(...told));

const place = (event) => [h("code", event.session), line(event)];

function approval(each) {
  const who = each.signers.length ? `The signatures of ${each.signers.join(", ")}` : each.person;
  const via = each.via === "this session" ? "that session" : each.via;
  return card(eventHref(each), h("strong", who), each.time, ...place(each), `via ${via}`);
}

const refusal = (each) => card(eventHref(each), badge(each.how, "bad"), each.time, ...place(each));

const definition = (each) =>
  card(revisionHref(each), h("strong", `${each.extension} ${each.revision}`), each.time, ...place(each));

function code(found) {
  const events = (session, text) => {
    const ids = new Set(found.defined.filter((each) => each.session === session).map((each) => each.extension));
    return href(["s", session, "trajectory"], { extension: ids.size === 1 && [...ids][0], text });
  };
  const run = ({ session, workspace, first, last, calls }) =>
    card(events(session), h("strong", workspace), null,
      h("code", session), !receiptsOnly && count(calls, "call"), [when(first), " to ", when(last)]);
  const uses = (used, lead = "") => Object.entries(used).flatMap(([name, sessions]) =>
    sessions.map((session) => card(events(session, lead + name), h("strong", name), null, h("code", session))));
  const signed = found.approvals.some((each) => each.signers.length);
  return [
    h("div.heading", h("h2", found.ids.join(", ")), found.blocked && badge("blocked", "bad")),
    facts(h("code", found.hash)),
    found.blocked && notice("bad", "Blocked", capital(found.blocked)),
    cards("Who approved it", found.approvals.map(approval), "Nobody."),
    signed && h("p.faint", "The signers were not checked. ", h("code", "audit verify --signers"), " does that."),
    found.refusals.length > 0 && cards("Where it was refused", found.refusals.map(refusal)),
    cards("Where it ran", found.runs.map(run), "Nowhere."),
    cards("What it reached", uses(found.hosts), "No endpoint."),
    cards("Programs that it ran", uses(found.programs, "run: "), "None."),
    cards("Where it was defined", found.defined.map(definition), "Nowhere. It was only asked for."),
    found.source != null && section("Source", source(found.source)),
  ];
}

const several = (found) => [
  h("h2", `${found.length} hashes begin so`),
  found.map((each) => facts(hashLink(each.hash), each.ids.join(", "))),
];

function page({ found, verified, failing, blocked }) {
  const left = Object.keys(failing).length;
  return [
    about.export && passed(about.export),
    left > 0 && notice("warn", `${count(left, "ledger")} did not verify`, "This page may be incomplete: see below."),
    blocked && notice("bad", "Blocked", capital(blocked)),
    found.length > 1 && several(found),
    found.length === 1 && code(found[0]),
    !found.length && notFound("No session has code with this hash."),
    !about.export && h("p.faint", `This rests on ${count(verified, "verified session")}.`),
    failures(failing, "Only what a good seal signs of it is counted here."),
  ];
}

export function hashView() {
  const column = h("div.column");

  async function show({ segments: [, hash = ""] }) {
    document.title = `${hash.slice(0, 12)} · sayso`;
    await load(column, get(["hashes", hash]), page);
  }

  return { node: whole("A hash across all sessions", column), show, fits: ({ segments }) => segments[0] === "hash" };
}
