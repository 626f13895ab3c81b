// The small pieces that several views share.

import { eventHref, href, receiptsOnly } from "./api.js";
import { fill, h } from "./dom.js";

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const titleOf = ({ title }) => title || (receiptsOnly ? "Receipts only" : "Untitled");

export function duration(milliseconds) {
  if (milliseconds == null) return null;
  return milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export function tokens(usage) {
  if (!usage?.input_tokens && !usage?.output_tokens) return null;
  const cached = usage.cache_read_tokens ? ` (${short.format(usage.cache_read_tokens)} cached)` : "";
  const cost = usage.cost ? ` · $${Number(usage.cost).toFixed(usage.cost < 0.1 ? 4 : 2)}` : "";
  return `${short.format(usage.input_tokens)} in${cached} · ${short.format(usage.output_tokens)} out${cost}`;
}

/** A date and a time, in UTC as the ledger and `sayso audit` have them. */
export const when = (text) => h("time", { title: text }, text.replace(/^(.{10})T(.{8}).*Z$/, "$1 $2"));

/** A word in a coloured pill. The style sheet knows a colour for each `tone`. */
export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, text);

const TONES = [
  [/^extension\/(rejected|revoked|blocked)|^session\/repaired/, "bad"],
  [/^extension\/approved/, "good"],
  [/^(context|git)\/|^message\/withdrawn|^workspace\/(un|re)done/, "warn"],
  [/^(extension|broker|source|network|program|packages)\/|^model\/used/, "extension"],
  [/^(job|workspace)\//, "tool"],
];

/** What is in doubt never has the colour of its kind. */
export function toneOf({ type, role, code, doubt }) {
  return doubt ?? (code ? "bad" : (TONES.find(([types]) => types.test(type))?.[1] ?? role ?? "system"));
}

export const typeOf = (event) => h("span.type", { "data-tone": toneOf(event) }, event.type);

export const doubtOf = ({ doubt }) => doubt && badge(doubt);

/** An event's first words. The hash of a receipt is left to the detail pane. */
export const gist = ({ type, text }) => (type.startsWith("extension/") ? text.replace(/\n[0-9a-f]{64}$/, "") : text);

export const line = ({ seq }) => `line ${seq + 1}`;

export const lineLink = (event) => h("a.cite", { href: eventHref(event) }, line(event));

export const sessionLink = (id, tab = "chat") => h("a", { href: href(["s", id, tab]) }, h("code", id));

export const hashLink = (hash) =>
  h("a.hash", { href: href(["hash", hash]), "aria-keyshortcuts": "h" }, h("code", hash));

export const facts = (...items) => h("div.facts", items.filter(Boolean).map((item) => h("span", item)));

export const notice = (tone, title, ...text) =>
  h("div.notice", { "data-tone": tone, role: tone === "bad" ? "alert" : "status" },
    h("strong", title), text.filter(Boolean).map((each) => h("span", each)));

export const empty = (title, text) => h("div.empty", h("strong", title), h("span", text));

export const notFound = (text) => empty("Not found", text);

export const failure = ({ code, message, hint }) =>
  /NOT_FOUND$/.test(code) ? notFound(`${capital(message)}.`) : notice("bad", capital(message), hint);

export const section = (title, ...children) => h("section", h("h3", title), children);

export const scrolling = (label, ...children) =>
  h("div.scroll", { tabindex: 0, role: "region", "aria-label": label }, children);

/** A view that fills the window. It has its heading whether or not its content can be loaded. */
export const whole = (title, content) => scrolling(title, h("h1.unseen", title), content);

const IMAGES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);

/** The pictures of a whole result. */
export const pictures = ({ image, more_images }) =>
  [image, ...(more_images ?? [])].filter(Boolean).map(({ media_type, data }, number) => IMAGES.has(media_type)
    ? h("img", { src: `data:${media_type};base64,${data}`, alt: `Picture ${number + 1} of the result` })
    : h("p.faint", `A picture that cannot be shown: ${media_type}`));

const loads = new WeakMap();

/** Fill `node` with `draw` of an answer, or with its failure. An older or an unchanged answer changes nothing. */
export async function load(node, asked, draw) {
  const state = loads.get(node) ?? loads.set(node, { begun: 0, done: 0 }).get(node);
  const number = ++state.begun;
  node.setAttribute("aria-busy", "true");
  const [answer, error] = await asked.then((value) => [value], (thrown) => [undefined, thrown]);
  if (number < state.done) return answer;
  if (number === state.begun) node.removeAttribute("aria-busy");
  const text = error ? undefined : JSON.stringify(answer);
  if (error || text !== state.text) fill(node, error ? failure(error) : draw(answer));
  Object.assign(state, { done: number, text });
  return answer;
}

const LINE_TONES = { "+": "good", "-": "bad", "@": "system" };

export const diff = (text) =>
  h("pre.code.diff", text.split("\n").map((each) => h("span", { "data-tone": LINE_TONES[each[0]] }, each, "\n")));

export const source = (text) =>
  h("pre.code.source", text.replace(/\n$/, "").split("\n").map((each) => h("span", each, "\n")));
