// A scrolling list of a session's events. It holds a few pages at most, so its cost does not depend on the session.
//
// Rows are in the order of their `place`. That is their seq, except for a summary in the chat.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { empty, failure } from "./parts.js";
import { depthOf, firstInSight, pin, rove } from "./rows.js";

const PAGE = 100;
const MOST = 4 * PAGE;
const NEAR_PIXELS = 400;

export class Feed {
  #list = h("div.rows");
  #status = h("div");
  #earlier = h("p.edge", { hidden: true }, "Earlier events…");
  #later = h("p.edge", { hidden: true }, "Later events…");
  #queue = Promise.resolve();
  #waiting = 0;
  node = h("div.feed", { tabindex: -1, onscroll: () => this.#scrolled() },
    this.#earlier, this.#list, this.#status, this.#later);

  /** `listing` is the question for the server's `route`, and `render` makes an element of each event. */
  constructor(route, listing, render) {
    Object.assign(this, { route, listing, render });
  }

  row(seq) {
    return [...this.#list.children].find((row) => row.dataset.id === String(seq));
  }

  /** Show the events around a `place`, or without one the latest. Resolves to the row there. */
  open(place) {
    return this.#inTurn(() => this.#open(place)).then(() => this.#nearest(place));
  }

  /** The session has grown: follow it if the reader is at its end. */
  grow() {
    return this.#inTurn(async () => {
      if (!this.#later.hidden) return;
      const following = this.#below() < 40;
      const page = await this.#get({ start: this.#place("last", -1) + 1 });
      if (following && page.later) await this.#open();
      else if (following || this.#list.children.length < MOST) this.#add("later", page);
      else this.#later.hidden = !page.events.length;
      if (following) this.node.scrollTop = this.node.scrollHeight;
    });
  }

  /** What is shown is out of date: draw it again, where it is. */
  redraw() {
    return this.#inTurn(async () => {
      const [following, top] = [this.#later.hidden && this.#below() < 40, firstInSight()];
      const page = await this.#get({ start: this.#earlier.hidden ? 0 : this.#place("first", 0), limit: MOST + PAGE });
      if (!page.events.length || (following && page.later)) return this.#open();
      const depth = top && depthOf(top);
      this.#show([page]);
      if (following) this.node.scrollTop = this.node.scrollHeight;
      else pin(this.row(top?.dataset.id), depth);
    });
  }

  async #open(place) {
    const bounds = place == null ? [{}] : [{ end: place }, { start: place }];
    this.#show(await Promise.all(bounds.map((bound) => this.#get(bound))));
    if (place == null) this.node.scrollTop = this.node.scrollHeight;
    else this.#nearest(place)?.scrollIntoView({ block: "center" });
    rove(this.#list, this.#nearest(place));
  }

  #nearest(place) {
    const rows = [...this.#list.children];
    return this.row(place) ?? rows.find((row) => row.dataset.place >= place) ?? rows.at(-1);
  }

  #show(pages) {
    rove(fill(this.#list, pages.map((page) => this.#rows(page))));
    this.#earlier.hidden = !pages[0].earlier;
    this.#later.hidden = !pages.at(-1).later;
  }

  #extend(side) {
    return this.#inTurn(async () => {
      const bound = side === "later" ? { start: this.#place("last", -1) + 1 } : { end: this.#place("first", 0) };
      this.#add(side, await this.#get(bound));
    });
  }

  #add(side, page) {
    const later = side === "later";
    const [near, far] = later ? [this.#later, this.#earlier] : [this.#earlier, this.#later];
    const anchor = later ? this.#list.lastChild : this.#list.firstChild;
    const [depth, focused] = [anchor && depthOf(anchor), document.activeElement];
    this.#list[later ? "append" : "prepend"](...this.#rows(page));
    near.hidden = !page[side];
    while (this.#list.children.length > MOST) {
      (later ? this.#list.firstChild : this.#list.lastChild).remove();
      far.hidden = false;
    }
    pin(anchor, depth);
    rove(this.#list);
    if (!focused.isConnected) (firstInSight() ?? this.node).focus({ preventScroll: true });
  }

  #scrolled() {
    if (this.#waiting || !this.node.clientHeight) return;
    if (!this.#earlier.hidden && this.node.scrollTop < NEAR_PIXELS) this.#extend("earlier");
    else if (!this.#later.hidden && this.#below() < NEAR_PIXELS) this.#extend("later");
  }

  /** Each step builds on the rows that the one before it left, so they never overlap. */
  #inTurn(step) {
    this.#waiting += 1;
    this.node.setAttribute("aria-busy", "true");
    const finish = (status) => {
      fill(this.#status, status);
      if (!--this.#waiting) this.node.removeAttribute("aria-busy");
    };
    this.#queue = this.#queue.then(step).then(() => {
      finish(!this.#list.firstChild && empty("Nothing here", "No event fits this view."));
      requestAnimationFrame(() => this.#scrolled());
    }, (error) => finish(failure(error)));
    return this.#queue;
  }

  #rows(page) {
    return page.events.map((event) => {
      const row = this.render(event);
      const place = this.route === "chat" ? event.place : event.seq;
      Object.assign(row.dataset, { id: event.seq, place, surface: event.surface });
      if (event.doubt) row.dataset.doubt = event.doubt;
      return row;
    });
  }

  #get(bound) {
    return get([this.route], { ...this.listing, limit: PAGE, ...bound });
  }

  #place(end, otherwise) {
    return Number(this.#list[`${end}Child`]?.dataset.place ?? otherwise);
  }

  #below() {
    return this.node.scrollHeight - this.node.scrollTop - this.node.clientHeight;
  }
}

/** Buttons that take the reader to either end of the feed that `current` returns. */
export function jumps(current, arrive) {
  const jump = (label, key, place) =>
    h("button", { "aria-keyshortcuts": key, onclick: () => current().open(place).then(arrive) }, label);
  return h("div.jumps", jump("First", "Home", 0), jump("Latest", "End"));
}
