// Every event of a session, with filters and a detail pane.

import { eventHref, href } from "./api.js";
import { detail } from "./detail.js";
import { fill, h, markCurrent } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, duration, filterForm, load, tokens, typeOf } from "./parts.js";

function gist({ type, text, turn }) {
  if (type.startsWith("extension/")) return text.split("\n")[0]; // The hash is in the detail pane.
  return text || (type.startsWith("turn/") && `turn ${turn}`);
}

const row = (event, filters) =>
  h("a.row.event", { href: eventHref(event, filters), "data-type": event.type },
    h("span.seq", event.seq),
    clock(event.time),
    typeOf(event),
    h("span.text", gist(event)),
    h("span.cost", [tokens(event.usage), duration(event.milliseconds)].filter(Boolean).join(" · ")));

export function trajectoryTab(session) {
  const list = h("div.list");
  const pane = h("aside.detail", { hidden: true, "aria-label": "Event" });
  const form = filterForm(["text", "Filter by text"], (filters) => {
    location.hash = href(["s", session, "trajectory"], filters);
  });
  const jump = (label, seq) => h("button", { onclick: () => feed.open(seq).then(mark) }, label);
  let feed, filtered, selected;

  function mark() {
    markCurrent(list, feed.row(selected));
    return feed.row(selected);
  }

  async function show([seq], filters) {
    const closed = seq ? null : selected;
    selected = seq;
    pane.hidden = !seq;
    if (seq) {
      const back = href(["s", session, "trajectory"], filters);
      pane.dataset.back = back; // For Esc, which must work before the pane has loaded.
      const close = h("a.close", { href: back, "aria-label": "Close", title: "Close (Esc)" }, "×");
      load(pane, async () => [close, await detail(`${session}:${seq}`)]).then(() => pane.scrollTo(0, 0));
    }
    const fresh = filtered !== JSON.stringify(filters);
    if (fresh) {
      filtered = JSON.stringify(filters);
      form.show(filters);
      feed = new Feed({ ...filters, session }, (event) => row(event, filters));
      fill(list, feed.node);
    }
    if (fresh || (seq && !feed.row(seq))) await feed.open(seq);
    (mark() ?? feed.row(closed))?.focus();
  }

  const toolbar = h("div.toolbar", form.node, h("div.jumps", jump("First", 0), jump("Latest")));
  return { node: h("div.trajectory", toolbar, h("div.split", list, pane)), show, grow: () => feed.grow().then(mark) };
}
