// The conversation in the order that the model gets it, with a note for each other thing that happened.

import { eventHref, get, href, seqOf } from "./api.js";
import { fill, h } from "./dom.js";
import { Feed, jumps } from "./feed.js";
import {
  badge, count, doubtOf, duration, facts, gist, line, lineLink, load, notFound, pictures, tokens, toneOf, typeOf, when,
} from "./parts.js";

const FOLDS = { pre: { lines: 12, characters: 2000 }, "p.prose": { lines: 80, characters: 8000 } };

/** The folds that the reader has opened, which stay so when their rows are drawn again. */
const opened = new Set();

function fold(key, summary, content) {
  const ontoggle = ({ target }) => opened[target.open ? "add" : "delete"](key);
  return h("details", { open: opened.has(key), ontoggle }, h("summary", summary), content);
}

/** A text, of which a long one shows its beginning until it is opened. */
function folded(key, text, element = "pre") {
  const most = FOLDS[element];
  const lines = text.replace(/\n$/, "").split("\n");
  const head = lines.slice(0, most.lines).join("\n");
  if (head.length > most.characters) {
    const rest = Array.from(text);
    const start = rest.splice(0, most.characters / 2).join("");
    return [h(element, start), fold(key, count(rest.length, "more character"), h(element, rest.join("")))];
  }
  if (lines.length <= most.lines) return h(element, head);
  const rest = lines.slice(most.lines);
  return [h(element, head), fold(key, count(rest.length, "more line"), h(element, rest.join("\n")))];
}

const prose = (key, text) => folded(key, text, "p.prose");

function part({ type, text, name, arguments: given, problem }, key) {
  if (type === "text") return prose(key, text);
  if (type === "thinking") return h("div.thinking", fold(key, "Thinking", h("p.prose", text)));
  const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const pairs = Object.entries(given).map(([field, value]) => [
    h("dt", field), h("dd", folded(`${key} ${field}`, spell(value))),
  ]);
  return h("div.call", h("code", name), pairs.length > 0 && h("dl.fields", pairs), problem && h("p.prose", problem));
}

function gallery(citation) {
  const node = h("div.gallery");
  load(node, get(["event"], { citation }), ({ record }) => pictures(record.result));
  return node;
}

/** The speaker, the tone and the content of each type of message. */
const MESSAGES = {
  "message/user": ({ origin, text }, { citation }) =>
    [origin === "person" ? "Person" : origin, origin === "person" ? "user" : "system", prose(citation, text)],
  "message/briefing": ({ text }, { citation }) => ["Briefing", "system", prose(citation, text)],
  "model/reply": ({ message }, { citation }) => ["Model", "assistant", [
    message.parts.map((each, number) => part(each, `${citation} ${number}`)),
    message.truncated && badge("cut off by the token limit", "warn"),
  ]],
  "tool/result": ({ result, reply, attached }, event) => [
    `Result of ${result.name}${reply == null ? ", called by the person" : ""}`, result.code ? "bad" : "tool",
    [attached && h("p.prose.faint", attached), folded(event.citation, result.text),
      event.pictures > 0 && gallery(event.citation)],
  ],
  "context/compacted": ({ shadowed, summary }, { citation }) =>
    [`Summary of ${count(shadowed, "earlier message")}`, "warn", prose(citation, summary)],
  "turn/ended": ({ turn, message }) => [`Turn ${turn} did not finish`, "bad", h("p.prose", message)],
};

function message(event) {
  const [speaker, tone, content] = MESSAGES[event.type](event.record, event);
  const onkeydown = (key) => key.key === "Enter" && key.target === node && (location.hash = eventHref(event));
  const marks = { "data-tone": event.doubt ?? tone, "data-type": event.type };
  const node = h("article.row.message", { ...marks, tabindex: -1, onkeydown },
    h("div.heading",
      h("strong", speaker), event.code && badge(event.code, "bad"),
      event.surface === "shadowed" && badge("shadowed"), doubtOf(event),
      event.type === "message/user" && event.surface === "log-only" && badge("handed back", "warn"),
      facts(tokens(event.usage), duration(event.milliseconds), when(event.time), lineLink(event))),
    h("div.content", content));
  return node;
}

const note = (event) =>
  h("a.row.note", { href: eventHref(event), "data-tone": toneOf(event) },
    typeOf(event), h("span.text", doubtOf(event), gist(event)), h("span.seq", line(event)));

const row = (event) => (event.type in MESSAGES ? message : note)(event);

/** The model of the latest request, with links to the system prompt and the tools that it got. */
async function latestRequest(session) {
  const [request] = (await get(["events"], { session, type: "model/request", limit: 1 })).events;
  const links = request ? (await get(["event"], { citation: request.citation })).trace.links : [];
  return [request?.text, links.filter(({ relation }) => relation === "system-prompt" || relation === "tools")];
}

const preamble = ([model, stored]) =>
  facts(model, ...stored.map((link) => h("a", { href: eventHref(link) }, link.relation.replace("-", " "))));

export function chatTab(session) {
  const onchange = () => (location.hash = href(["s", session, "chat"], { surface: toggle.checked ? "current" : "" }));
  const toggle = h("input", { type: "checkbox", name: "surface", "aria-keyshortcuts": "f", onchange });
  const [latest, list] = [h("div.latest"), h("div.list")];
  const toolbar = h("div.toolbar", h("label", toggle, "Only what the model still sees"), latest,
    jumps(() => feed, (found) => found?.focus({ preventScroll: true })));
  const loadLatest = () => load(latest, latestRequest(session).catch(() => [null, []]), preamble);
  let feed;

  async function show([named], { surface }, place) {
    const seq = seqOf(named);
    toggle.checked = Boolean(surface);
    feed = new Feed("chat", { session, surface }, row);
    fill(list, Number.isNaN(seq) ? notFound(`“${named}” names no line.`) : feed.node);
    loadLatest();
    if (Number.isNaN(seq)) return null;
    const wanted = seq == null ? null : await get(["event"], { citation: `${session}:${seq}` }).catch(() => null);
    const found = await feed.open(place?.top?.at ?? wanted?.place ?? seq);
    return feed.row(seq) ?? found;
  }

  function changed({ stale }) {
    stale ? feed.redraw() : feed.grow();
    if (!latest.textContent) loadLatest();
  }

  return { node: h("div.chat", toolbar, list), show, changed };
}
