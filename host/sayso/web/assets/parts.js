// The small pieces that several views share.

import { citationHref } from "./api.js";
import { fill, h } from "./dom.js";

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function duration(milliseconds) {
  if (milliseconds == null) return null;
  return milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export function tokens(usage) {
  if (!usage?.input_tokens && !usage?.output_tokens) return null;
  const cached = usage.cache_read_tokens ? ` (${short.format(usage.cache_read_tokens)} cached)` : "";
  const cost = usage.cost ? ` · $${usage.cost.toFixed(usage.cost < 0.1 ? 4 : 2)}` : "";
  return `${short.format(usage.input_tokens)} in${cached} · ${short.format(usage.output_tokens)} out${cost}`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

function time(format, text) {
  const date = new Date(text);
  return h("time", { title: text }, isNaN(date) ? text : format.format(date));
}

export const clock = (text) => time(CLOCK, text);
export const when = (text) => time(CALENDAR, text);

/** A word in a coloured pill. The style sheet knows a colour for each `tone`. */
export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, text);

export function toneOf({ type, role, code }) {
  if (code || type === "session/repaired") return "bad";
  if (type === "extension/approved") return "good";
  if (type === "context/compacted") return "warn";
  return /^(extension|broker|source)\//.test(type) ? "extension" : role;
}

export const typeOf = (event) => h("span.type", { "data-tone": toneOf(event) }, event.type);

export const cite = (citation, text = citation) =>
  h("a.cite", { href: citationHref(citation), title: citation }, text);

export const facts = (...items) => h("div.facts", items.filter(Boolean).map((item) => h("span", item)));

export const notice = (tone, title, text) =>
  h("div.notice", { "data-tone": tone, role: tone === "bad" ? "alert" : "status" },
    h("strong", title), h("span", text));

export const failure = (error) => notice("bad", error.message, error.hint);

export const empty = (title, text) => h("div.empty", h("strong", title), h("span", text));

export const section = (title, ...children) => h("section", h("h3", title), children);

const IMAGES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);

/** The pictures of a whole result. */
export const pictures = ({ image, more_images }) =>
  [image, ...(more_images ?? [])].filter((each) => IMAGES.has(each?.media_type))
    .map(({ media_type, data }) => h("img", { src: `data:${media_type};base64,${data}`, alt: "Result" }));

const loads = new WeakMap();

/** Fill `node` with what `make` resolves to, or with its failure. Of several loads into one node the last wins. */
export async function load(node, make) {
  loads.set(node, make);
  node.setAttribute("aria-busy", "true");
  const content = await make().catch(failure);
  if (loads.get(node) !== make) return;
  node.removeAttribute("aria-busy");
  fill(node, content);
}

const LINE_TONES = { "+": "good", "-": "bad", "@": "system" };

export const diff = (text) =>
  h("pre.code.diff", text.split("\n").map((line) => h("span", { "data-tone": LINE_TONES[line[0]] }, line, "\n")));

const TYPES =
  "message model tool extension context turn queue policy broker constraint prompt tools source packages session seal";
const CHOICES = {
  type: ["All types", ...TYPES.split(" ")],
  role: ["All roles", "user", "assistant", "tool", "system"],
  surface: ["All surfaces", "current", "shadowed", "log-only"],
};
const INPUTS = { turn: "Turn", extension: "Extension", tool_call: "Call id" };

/** Controls for the filters, led by the text input `first`. `apply` is given all their values on any change. */
export function filterForm(first, apply) {
  const input = ([name, label]) => h("input", { name, placeholder: label, "aria-label": label });
  const select = ([name, [all, ...options]]) =>
    h("select", { name, "aria-label": name }, new Option(all, ""), options.map((option) => new Option(option)));
  const controls = [input(first), ...Object.entries(CHOICES).map(select), ...Object.entries(INPUTS).map(input)];
  const onchange = () => apply(Object.fromEntries(controls.map(({ name, value }) => [name, value.trim()])));
  const show = (values) => controls.forEach((control) => (control.value = values[control.name] ?? ""));
  return { node: h("div.filters", { onchange }, controls), show };
}
