// A scrolling list of a session's events. It holds a few pages at most, so its cost does not depend on the session.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { empty, failure } from "./parts.js";

const PAGE = 100;
const MOST = 4 * PAGE;
const NEAR_PIXELS = 400;

export class Feed {
  #list = h("div.rows");
  #status = h("div");
  #earlier = h("button.more", { hidden: true, onclick: () => this.#extend("earlier") }, "Earlier events");
  #later = h("button.more", { hidden: true, onclick: () => this.#extend("later") }, "Later events");
  #queue = Promise.resolve();
  #waiting = 0;
  node = h("div.feed", { onscroll: () => this.#scrolled() }, this.#earlier, this.#list, this.#status, this.#later);

  /** `listing` is the question for the server, and `render` makes an element of each event. */
  constructor(listing, render) {
    this.listing = listing;
    this.render = render;
  }

  row(seq) {
    return [...this.#list.children].find((row) => row.dataset.seq === String(seq));
  }

  /** Show the events around `seq`, or without one the latest. */
  open(seq) {
    return this.#inTurn(async () => {
      const pages = await Promise.all([this.#get({ end: seq }), ...(seq == null ? [] : [this.#get({ start: seq })])]);
      fill(this.#list, pages.map((page) => this.#rows(page)));
      this.#earlier.hidden = !pages[0].earlier;
      this.#later.hidden = !pages.at(-1).later;
      if (seq == null) this.node.scrollTop = this.node.scrollHeight;
      else this.row(seq)?.scrollIntoView({ block: "center" });
    });
  }

  /** The session has grown: follow it if the reader is at its end. */
  grow() {
    return this.#inTurn(async () => {
      if (!this.#later.hidden) return;
      const following = this.#below() < 40;
      const page = await this.#get({ start: this.#seq("last", -1) + 1 });
      // A compaction changes the surface of what is already shown.
      if (following && (page.later || page.events.some((event) => event.type === "context/compacted"))) this.open();
      else if (following || this.#list.children.length < MOST) this.#add("later", page);
      else this.#later.hidden = !page.events.length;
      if (following) this.node.scrollTop = this.node.scrollHeight;
    });
  }

  #extend(side) {
    return this.#inTurn(async () => {
      const bound = side === "later" ? { start: this.#seq("last", -1) + 1 } : { end: this.#seq("first", 0) };
      this.#add(side, await this.#get(bound));
    });
  }

  #add(side, page) {
    const later = side === "later";
    const [near, far] = later ? [this.#later, this.#earlier] : [this.#earlier, this.#later];
    const anchor = later ? this.#list.lastElementChild : this.#list.firstElementChild;
    const top = anchor?.getBoundingClientRect().top;
    this.#list[later ? "append" : "prepend"](...this.#rows(page));
    near.hidden = !page[side];
    while (this.#list.children.length > MOST) {
      (later ? this.#list.firstElementChild : this.#list.lastElementChild).remove();
      far.hidden = false;
    }
    if (anchor) this.node.scrollTop += anchor.getBoundingClientRect().top - top;
  }

  #scrolled() {
    if (this.#waiting) return;
    if (!this.#earlier.hidden && this.node.scrollTop < NEAR_PIXELS) this.#extend("earlier");
    else if (!this.#later.hidden && this.#below() < NEAR_PIXELS) this.#extend("later");
  }

  /** Each step builds on the rows that the one before it left, so they never overlap. */
  #inTurn(step) {
    this.#waiting += 1;
    this.node.setAttribute("aria-busy", "true");
    const nothing = () => !this.#list.children.length && empty("Nothing here", "No event fits this view yet.");
    this.#queue = this.#queue.then(step).then(nothing, failure).then((status) => {
      fill(this.#status, status);
      if (!--this.#waiting) this.node.removeAttribute("aria-busy");
    });
    return this.#queue;
  }

  #rows(page) {
    return page.events.map((event) => {
      const row = this.render(event);
      Object.assign(row.dataset, { seq: event.seq, surface: event.surface });
      return row;
    });
  }

  #get(bound) {
    return get(["events"], { ...this.listing, ...bound, limit: PAGE });
  }

  #seq(end, otherwise) {
    return Number(this.#list[`${end}ElementChild`]?.dataset.seq ?? otherwise);
  }

  #below() {
    return this.node.scrollHeight - this.node.scrollTop - this.node.clientHeight;
  }
}
