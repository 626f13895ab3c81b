// Where the reader was in each entry of the browser's history, so that Back, Forward and a reload lead there again.

import { controlAt, focusWithin } from "./dom.js";
import { depthOf, firstInSight, pin, scroller } from "./rows.js";

const main = document.querySelector("main");
let entry;

/** Note the place in the view that is being left. One that is still loading has none yet. */
export function leave() {
  const [frame, top] = [scroller(), firstInSight()];
  if (!entry || !frame || main.dataset.loading) return;
  sessionStorage.setItem(entry, JSON.stringify({
    rows: frame.querySelectorAll(".row").length,
    top: top?.dataset.id && { id: top.dataset.id, at: Number(top.dataset.place), depth: depthOf(top) },
    scrolled: frame.scrollTop,
    pane: main.querySelector(".detail")?.scrollTop,
    focus: focusWithin(main),
  }));
}

/** The place that the present entry was left at, if it has been visited before. */
export function enter() {
  entry = history.state ?? `place ${Date.now()} ${Math.random()}`;
  history.replaceState(entry, "");
  return JSON.parse(sessionStorage.getItem(entry));
}

/** Scroll a view that has loaded to a place. Return the control that had the focus there. */
export function restore({ top, scrolled, pane, focus }) {
  const row = top && [...main.querySelectorAll(".row")].find((each) => each.dataset.id === top.id);
  if (row) pin(row, top.depth);
  else scroller()?.scrollTo(0, scrolled);
  main.querySelector(".detail")?.scrollTo(0, pane);
  return focus && controlAt(main, focus);
}

addEventListener("pagehide", leave);
