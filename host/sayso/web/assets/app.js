// Show the view that the address names, and listen to the keyboard.
//
// A view is `{node, update?, close?}`. `update(route)` returns true if the view can show that route too.

import { citationHref, currentRoute, href } from "./api.js";
import { fill } from "./dom.js";
import { empty } from "./parts.js";
import { searchView } from "./search.js";
import { sessionView } from "./session.js";
import { sessionsView } from "./sessions.js";

const VIEWS = new Map([["", sessionsView], ["search", searchView], ["s", sessionView]]);
const STEPS = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 };

const main = document.querySelector("main");
const box = document.querySelector("#search");
let view;

function show() {
  let route;
  try {
    route = currentRoute();
  } catch {
    route = { segments: ["?"], parameters: {} };
  }
  if (route.segments[0] === "search") box.value = route.parameters.text ?? "";
  if (view?.update?.(route)) return;
  view?.close?.();
  document.title = "sayso";
  view = VIEWS.get(route.segments[0])?.(route) ?? { node: empty("No such page") };
  fill(main, view.node);
  main.focus();
}

/** Move the focus along the rows of the view. An open detail pane follows it. */
function step(by) {
  const rows = [...main.querySelectorAll(".row")];
  const at = rows.indexOf(document.activeElement.closest(".row") ?? main.querySelector(".row[aria-current]"));
  const top = (main.querySelector(".feed") ?? main).getBoundingClientRect().top;
  const next = at < 0 ? rows.find((row) => row.getBoundingClientRect().top >= top) : rows[at + by];
  next?.focus();
  if (next?.href && main.querySelector(".detail:not([hidden])")) location.replace(next.href);
}

function closeDetail() {
  const pane = main.querySelector(".detail:not([hidden])");
  if (pane) location.assign(pane.dataset.back);
}

box.form.addEventListener("submit", (event) => {
  event.preventDefault();
  const filters = location.hash.startsWith("#/search") ? currentRoute().parameters : {};
  location.hash = citationHref(box.value) ?? href(["search"], { ...filters, text: box.value });
  main.focus();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, select");
  const arrowScrolls = event.key.startsWith("Arrow") && !event.target.matches("a.row");
  if (event.key === "Escape") typing ? main.focus() : closeDetail();
  else if (typing || arrowScrolls) return;
  else if (event.key === "/") box.select(), box.focus();
  else if (event.key in STEPS) step(STEPS[event.key]);
  else if (/^[1-4]$/.test(event.key)) main.querySelectorAll(".tabs a")[event.key - 1]?.click();
  else return;
  event.preventDefault();
});

addEventListener("hashchange", show);
show();
