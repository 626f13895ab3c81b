// The conversation, as the model was given it.

import { eventHref, get, href } from "./api.js";
import { fill, h } from "./dom.js";
import { Feed } from "./feed.js";
import { badge, cite, clock, count, duration, facts, load, pictures, tokens } from "./parts.js";

const FOLD_LINES = 12;

const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** Text in a fixed font, of which a long one shows its beginning until it is opened. */
function output(text) {
  const lines = text.trimEnd().split("\n");
  if (lines.length <= FOLD_LINES + 2) return h("pre", lines.join("\n"));
  const rest = lines.splice(FOLD_LINES);
  const folded = h("details", h("summary", count(rest.length, "more line")), h("pre", rest.join("\n")));
  return [h("pre", lines.join("\n")), folded];
}

function part({ type, text, name, arguments: given, problem }) {
  if (type === "text") return h("p.prose", text);
  if (type === "thinking") return h("details.thinking", h("summary", "Thinking"), h("p.prose", text));
  const pairs = Object.entries(given).map(([key, value]) => [h("dt", key), h("dd", output(spell(value)))]);
  return h("div.call", h("code", name), h("dl.fields", pairs), problem && h("p.prose", problem));
}

/** A row of the feed has only the start of each picture, so they are fetched apart. */
function gallery(citation) {
  const node = h("div");
  load(node, async () => pictures((await get(["event"], { citation })).record.result));
  return node;
}

/** The speaker, the tone and the content of each type of message. */
const MESSAGES = {
  "message/user": ({ origin, text }) =>
    origin === "person" ? ["You", "user", h("p.prose", text)] : [origin, "system", h("p.prose", text)],
  "message/briefing": ({ text }) => ["Briefing", "system", h("p.prose", text)],
  "model/reply": ({ message }) => [
    "Model", "assistant", [message.parts.map(part), message.truncated && badge("cut off by the token limit", "warn")],
  ],
  "tool/result": ({ result }, { citation }) => [
    `Result of ${result.name}`, result.code ? "bad" : "tool",
    [output(result.text), result.image && [badge(result.image.media_type, "system"), gallery(citation)]],
  ],
  "context/compacted": ({ shadowed, summary }) => [
    `Summary of ${count(shadowed, "earlier message")}`, "warn", h("p.prose", summary),
  ],
};

function message(event) {
  const [speaker, tone, content] = MESSAGES[event.type](event.record, event);
  const onkeydown = (key) => key.key === "Enter" && key.target === node && (location.hash = eventHref(event));
  const node = h("article.row.message", { "data-tone": tone, tabindex: -1, onkeydown },
    h("div.heading",
      h("strong", speaker), event.code && badge(event.code, "bad"), event.surface === "shadowed" && badge("shadowed"),
      facts(tokens(event.usage), duration(event.milliseconds), clock(event.time),
        cite(event.citation, `#${event.seq}`))),
    h("div.content", content));
  return node;
}

/** Links to what the latest request held besides the messages. */
async function preamble(session) {
  const [request] = (await get(["events"], { session, type: "model/request", limit: 1 })).events;
  if (!request) return null;
  const { links } = (await get(["event"], { citation: request.citation })).trace;
  const stored = links.filter(({ relation }) => relation === "system-prompt" || relation === "tools");
  const anchor = (link) => h("a", { href: eventHref(link) }, link.relation.replace("-", " "));
  return facts(request.text, ...stored.map(anchor));
}

export function chatTab(session) {
  const node = h("div.chat");
  let feed;

  function show([seq], { surface }) {
    const onchange = () => (location.hash = href(["s", session, "chat"], { surface: surface ? "" : "current" }));
    const toggle = h("input", { type: "checkbox", checked: Boolean(surface), onchange });
    const refocus = node.querySelector("input:focus");
    const latest = h("div");
    feed = new Feed({ session, surface, messages: true }, message);
    fill(node, h("div.toolbar", h("label", toggle, "Only what the model still sees"), latest), feed.node);
    if (refocus) toggle.focus();
    feed.open(seq).then(() => feed.row(seq)?.focus());
    load(latest, () => preamble(session));
  }

  return { node, show, grow: () => feed.grow() };
}
