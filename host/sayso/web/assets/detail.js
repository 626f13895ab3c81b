// One event in full: what it says, what it is linked to, and its neighbours.

import { Digits, eventHref, href, lineOf, revisionHref } from "./api.js";
import { fill, h } from "./dom.js";
import {
  badge, diff, doubtOf, duration, facts, gist, hashLink, line, lineLink, notice, pictures, section, sessionLink,
  source, tokens, typeOf, when,
} from "./parts.js";

const IN_THE_HEADING = new Set(["type", "seq", "time", "turn", "milliseconds", "usage", "native"]);
const DOUBTS = {
  unverified: ["bad", "Not verified", "The ledger fails at this line or before it, so anyone may have written this."],
  unsigned: ["warn", "Not signed", "No good seal follows this line, so anyone may have written it."],
};

const isPlain = (given) => Object(given) !== given || given instanceof Digits;

/** Any JSON as nested lists, with long texts below their names. */
function value(given) {
  if (given instanceof Node) return given;
  if (isPlain(given)) return h("pre", String(given));
  const field = ([name, each]) => {
    const long = each instanceof Node ? each.matches("pre") : !isPlain(each) || /\n|.{70}/.test(each);
    return h(long ? "div.long" : "div", h("dt", name), h("dd", value(each)));
  };
  if (!Object.keys(given).length) return h("pre", JSON.stringify(given));
  if (!Array.isArray(given)) return h("dl.record", Object.entries(given).map(field));
  return h("ul.items", given.map((each) => h("li", value(each))));
}

function content({ record, seqs, session, type, source: code }) {
  // A result's and a reply's own fields say more than the envelope around them.
  const { result: { image, more_images, diff: change, ...result } = {}, message, ...rest } = record;
  const fields = { ...result, ...(Object(message) === message ? message : message && { message }), ...rest };
  for (const name of seqs) fields[name] = lineLink({ session, seq: record[name] });
  if (record.parent) fields.parent = h("span", sessionLink(record.parent.session), " ", lineLink(record.parent));
  if (record.hash && /^(extension|source|packages)\//.test(type)) fields.hash = hashLink(record.hash);
  if (code != null) fields.text = source(code);
  const shown = Object.entries(fields).filter(([name]) => !IN_THE_HEADING.has(name));
  return shown.length > 0 && section("Content",
    value(Object.fromEntries(shown)),
    change && diff(change),
    pictures({ image, more_images }));
}

const reference = (label, event, filters, current) =>
  h("a.reference", { href: eventHref(event, filters), "aria-current": current && "true" },
    h("span.label", label), typeOf(event), h("span.text", doubtOf(event), gist(event)),
    h("span.seq", line(event)));

const related = (links, filters) => links.map((link) => reference(link.relation.replace("-", " "), link, filters));

function trace({ links, omitted }, filters) {
  const rest = Object.entries(omitted).map(([relation, number]) => `${number.toLocaleString("en")} more: ${relation}`);
  if (!links.length) return h("p.faint", "It records no links.");
  return [h("div.references", related(links, filters)), facts(...rest)];
}

const origin = ({ gone, event, links }) =>
  section("Copied by a fork",
    gone && h("p.faint", "It happened in the session ", h("code", gone), ", which cannot be read here."),
    event && [
      h("p.faint", "It happened in the session ", sessionLink(event.session), "."),
      h("div.references", reference("original", event), related(links)),
    ]);

function shortcuts(event) {
  const onclick = () => navigator.clipboard.writeText(event.citation).then(() => fill(copy, "Copied"));
  const copy = h("button", { name: "copy", onclick, "aria-keyshortcuts": "y" }, "Copy citation");
  const button = (text, address, key) => h("a.button", { href: address, "aria-keyshortcuts": key }, text);
  return h("div.actions",
    event.revisions.map((each) => button(`${each.extension} ${each.revision}`, revisionHref(each), "a")),
    event.surface !== "log-only" && button("Show in chat", href(["s", event.session, "chat", lineOf(event.seq)]), "c"),
    event.turn && button(`Only turn ${event.turn}`, eventHref(event, { turn: event.turn })),
    navigator.clipboard && copy);
}

/** `filters` are those of the list beside the pane, which its links keep. */
export function detail(event, filters) {
  const { events } = event.window;
  const own = events.findIndex((each) => each.seq === event.seq);
  const offset = (number) => (number > own ? `+${number - own}` : number - own || "this");
  return [
    h("h2", typeOf(event), badge(event.surface)),
    facts(line(event), when(event.time), duration(event.milliseconds), tokens(event.usage),
      h("code.citation", event.citation)),
    event.doubt && notice(...DOUBTS[event.doubt]),
    event.rewritten.map((text) => notice("warn", "A guard changed it", text)),
    !["model/reply", "tool/result", "source/stored"].includes(event.type) && event.continues == null &&
      !("text" in event.record || "summary" in event.record) && h("p.prose.gist", gist(event)),
    shortcuts(event),
    event.copied && origin(event.copied),
    content(event),
    section("Trace", trace(event.trace, filters)),
    section("Window", h("div.references", events.map((each, at) => reference(offset(at), each, filters, at === own)))),
    h("details", h("summary", "As JSON"), h("pre.code", JSON.stringify(event.record, null, 2))),
  ];
}
