// One event in full: what it says, what it is linked to, and its neighbours.

import { eventHref, get, href } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, cite, diff, duration, facts, pictures, section, tokens, typeOf, when } from "./parts.js";

const IN_THE_HEADING = new Set(["type", "seq", "time", "turn", "milliseconds", "usage", "native"]);

/** Any JSON as nested lists, with long texts below their names. */
function value(given) {
  if (given === null || typeof given !== "object") return h("pre", String(given));
  const field = ([name, each]) => {
    const long = Object(each) === each || /\n|.{70}/.test(each);
    return h(long ? "div.long" : "div", h("dt", name), h("dd", value(each)));
  };
  if (!Array.isArray(given)) return h("dl.record", Object.entries(given).map(field));
  return given.length ? h("ul.items", given.map((each) => h("li", value(each)))) : h("pre", "[]");
}

function content(record) {
  // A result's and a reply's own fields say more than the envelope around them.
  const { result: { image, more_images, diff: change, ...result } = {}, message, ...rest } = record;
  const fields = { ...result, ...(Object(message) === message ? message : message && { message }), ...rest };
  const shown = Object.entries(fields).filter(([name]) => !IN_THE_HEADING.has(name));
  return shown.length > 0 && section("Content",
    value(Object.fromEntries(shown)),
    change && diff(change),
    pictures({ image, more_images }));
}

const reference = (label, event, current) =>
  h("a.reference", { href: eventHref(event), "aria-current": current && "true" },
    h("span.label", label), typeOf(event), h("span.text", event.text), h("span.seq", `#${event.seq}`));

function links({ links, omitted }) {
  const rest = Object.entries(omitted).map(([relation, number]) => `${number.toLocaleString("en")} more: ${relation}`);
  const rows = links.map((link) => reference(link.relation.replace("-", " "), link));
  return links.length ? [h("div.references", rows), facts(...rest)] : h("p.faint", "It records no links.");
}

function shortcuts(event) {
  const { session, extension, revision } = event;
  const copy = h("button", {
    onclick: () => navigator.clipboard.writeText(event.citation).then(() => fill(copy, "Copied")),
  }, "Copy citation");
  return h("div.actions",
    navigator.clipboard && copy,
    event.surface !== "log-only" && h("a.button", { href: href(["s", session, "chat", event.seq]) }, "Show in chat"),
    event.turn && h("a.button", { href: eventHref(event, { turn: event.turn }) }, `Only turn ${event.turn}`),
    extension && h("a.button", { href: href(["s", session, "extensions", extension, revision ?? ""]) },
      `${extension} ${revision ?? ""}`));
}

export async function detail(citation) {
  const event = await get(["event"], { citation });
  const offset = ({ seq }) => (seq > event.seq ? `+${seq - event.seq}` : seq - event.seq || "this");
  return [
    h("h2", typeOf(event), badge(event.surface)),
    facts(cite(event.citation), when(event.time), duration(event.milliseconds), tokens(event.usage)),
    shortcuts(event),
    section("Trace", links(event.trace)),
    content(event.record),
    section("Window",
      h("div.references", event.window.events.map((each) => reference(offset(each), each, each.seq === event.seq)))),
    h("details", h("summary", "As JSON"), h("pre.code", JSON.stringify(event.record, null, 2))),
  ];
}
