// The keyboard. A control gets a key of its own by its `aria-keyshortcuts`.

import { markCurrent } from "./dom.js";
import { firstInSight, inSight, scroller } from "./rows.js";

const STEPS = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 };
const PAGES = { PageDown: 0.9, PageUp: -0.9 };

const main = document.querySelector("main");
const help = document.querySelector("dialog");
const openPane = () => main.querySelector(".detail:not([hidden])");

/** Move along the rows of the view. An open event follows. */
function step(by) {
  const rows = [...main.querySelectorAll(".row, .more")];
  const current = main.querySelector(".row[aria-current]");
  const from = openPane() ? current : (document.activeElement.closest(".row, .more") ?? current);
  const goesOn = from && (openPane() || from.closest(".menu") || inSight(from));
  const next = goesOn ? rows[rows.indexOf(from) + by] : firstInSight();
  if (next && openPane()) {
    markCurrent(scroller(), next);
    location.replace(next.href);
  } else next?.focus();
}

/** Page through the open event, or else the view. The focus stays in sight. */
function page(by) {
  const frame = openPane() ?? scroller();
  frame?.scrollBy(0, by * frame.clientHeight);
  const row = !openPane() && document.activeElement.closest(".row");
  if (row && !inSight(row)) (firstInSight() ?? frame).focus({ preventScroll: true });
}

function shortcut(key) {
  const matching = document.querySelectorAll(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  const control = [...matching].find((each) => each.checkVisibility());
  if (!control?.matches("input, select")) control?.click();
  else {
    control.focus();
    if (control.type === "checkbox") control.click();
    else control.select?.();
  }
  return control;
}

/** Act on a key, and say whether it meant anything. */
function pressed(key, target) {
  if (target.matches("input:not([type=checkbox]), select")) {
    const leaves = key === "Escape" || (key === "Enter" && target.matches("main input"));
    if (leaves) (openPane() ?? firstInSight() ?? scroller() ?? main).focus({ preventScroll: true });
    return leaves;
  }
  if (key === "Escape" && openPane()) location.assign(openPane().dataset.back);
  else if (key in PAGES) page(PAGES[key]);
  else if (key in STEPS && (key.length === 1 || target.closest("a.row, .detail"))) step(STEPS[key]);
  else return !(key.length > 1 && target.closest(".detail")) && shortcut(key);
  return true;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
  if (pressed(event.key, event.target)) event.preventDefault();
});

document.querySelector("#help").addEventListener("click", () => help.showModal());
help.querySelector("button").addEventListener("click", () => help.close());
