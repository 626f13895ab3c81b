// Lists of rows. A list is one stop for Tab, however long it is, and other keys move within it.

import { CONTROLS } from "./dom.js";

function setStop(row, on) {
  row.dataset.stop = on;
  for (const each of [row, ...row.querySelectorAll(CONTROLS)]) each.tabIndex = on ? 0 : -1;
}

/** Make one row of `list` the stop for Tab: `row`, or the one that was, or the first. */
export function rove(list, row) {
  const rows = [...list.querySelectorAll(".row")];
  const stop = row ?? rows.find((each) => each.dataset.stop === "true") ?? rows[0];
  for (const each of rows) {
    if (each.dataset.stop !== String(each === stop)) setStop(each, each === stop);
  }
  return list;
}

document.addEventListener("focusin", ({ target }) => {
  const row = target.closest(".rows .row");
  if (row) rove(row.closest(".rows"), row);
});

/** The part of the view that scrolls. */
export const scroller = () => document.querySelector("main :is(.feed, .scroll)");

export function inSight(node) {
  const [own, frame] = [node, node.closest(".feed, .scroll")].map((each) => each.getBoundingClientRect());
  return own.bottom > frame.top + 4 && own.top < frame.bottom - 4;
}

export const firstInSight = () => [...(scroller()?.querySelectorAll(".row") ?? [])].find(inSight);

/** How far `row` lies below the top of the part that scrolls. */
export const depthOf = (row) =>
  row.getBoundingClientRect().top - row.closest(".feed, .scroll").getBoundingClientRect().top;

/** Scroll so that `row` lies at that `depth` again. */
export function pin(row, depth) {
  if (row) row.closest(".feed, .scroll").scrollTop += depthOf(row) - depth;
}
