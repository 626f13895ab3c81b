// Every event of a session, with filters and a detail pane.

import { eventHref, get, href, seqOf } from "./api.js";
import { detail } from "./detail.js";
import { fill, h, markCurrent } from "./dom.js";
import { Feed, jumps } from "./feed.js";
import { filterForm } from "./filters.js";
import { doubtOf, duration, gist, load, tokens, typeOf, when } from "./parts.js";
import { rove } from "./rows.js";

export function trajectoryTab(session) {
  const list = h("div.list");
  const close = h("a.close", { "aria-label": "Close", title: "Close (Esc)" }, "×");
  const content = h("div");
  const pane = h("aside.detail", { hidden: true, tabindex: 0, "aria-label": "Event" }, close, content);
  const form = filterForm(["text", "Filter by text"], (chosen) => {
    location.hash = href(["s", session, "trajectory"], chosen);
  });
  let feed, filters, selected;

  const row = (event) =>
    h("a.row.event", {
      href: eventHref(event, filters), "data-type": event.type, "aria-current": event.seq === selected && "true",
    },
    h("span.seq", event.seq + 1), when(event.time), typeOf(event), h("span.text", doubtOf(event), gist(event)),
    h("span.cost", [tokens(event.usage), duration(event.milliseconds)].filter(Boolean).join(" · ")));

  function loadPane() {
    const asked = Number.isNaN(selected)
      ? Promise.reject({ code: "NOT_FOUND", message: "the address names no line" })
      : get(["event"], { citation: `${session}:${selected}` }).then((event) => [event, filters]);
    return load(content, asked, (answer) => detail(...answer));
  }

  async function show([line], wanted, place) {
    const [closed, fresh] = [selected, JSON.stringify(wanted) !== JSON.stringify(filters)];
    [selected, filters] = [seqOf(line), wanted];
    pane.hidden = !line;
    pane.dataset.back = close.href = href(["s", session, "trajectory"], filters);
    const loaded = line && loadPane().then(() => pane.scrollTo(0, 0));
    if (fresh) {
      form.show(filters);
      feed = new Feed("events", { ...filters, session }, row);
      fill(list, feed.node);
    }
    if (line) pane.focus();
    else if (closed != null) (feed.row(closed) ?? feed.node).focus();
    const at = place?.top?.at ?? (Number.isNaN(selected) ? null : selected);
    const found = fresh || (at != null && !feed.row(at)) ? await feed.open(at) : feed.row(closed);
    const current = feed.row(selected);
    markCurrent(list, current);
    if (current) rove(current.parentNode, current);
    current?.scrollIntoView({ block: "nearest" });
    await loaded;
    return line ? pane : found;
  }

  function changed({ stale }) {
    stale ? feed.redraw() : feed.grow();
    if (!pane.hidden) loadPane();
  }

  const toolbar = h("div.toolbar", form.node, jumps(() => feed, (found) => found?.focus({ preventScroll: true })));
  return { node: h("div.trajectory", toolbar, h("div.split", list, pane)), show, changed };
}
