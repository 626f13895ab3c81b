// Show the view that the address names.
//
// A view is `{node, fits, show, close?}`. It `fits` the routes that it can show. `show(route, place)` loads one, with
// enough rows for the place that the reader left it at, and resolves to the element that should get the focus.

import "./keys.js";
import { currentRoute, href, pastedHref } from "./api.js";
import { fill, focusWithin } from "./dom.js";
import { hashView } from "./hash.js";
import { notFound, whole } from "./parts.js";
import { enter, leave, restore } from "./places.js";
import { firstInSight, scroller } from "./rows.js";
import { searchView } from "./search.js";
import { namesSession, sessionView } from "./session.js";
import { sessionsView } from "./sessions.js";

const VIEWS = new Map([["", sessionsView], ["search", searchView], ["hash", hashView]]);

const main = document.querySelector("main");
const box = document.querySelector("#search");
let view, latest;

const missingView = () => ({ node: whole("Unknown page", notFound("There is no such page.")), fits() {}, show() {} });

function routeOrNone() {
  try {
    return currentRoute();
  } catch {
    return { segments: ["?"], parameters: {} };
  }
}

async function navigate() {
  leave();
  const [route, place] = [(latest = routeOrNone()), enter()];
  if (route.segments[0] === "search") box.value = route.parameters.text ?? "";
  if (!view?.fits(route)) {
    view?.close?.();
    document.title = "sayso";
    view = (namesSession(route) ? sessionView : (VIEWS.get(route.segments[0]) ?? missingView))(route);
    fill(main, view.node);
    main.focus();
  }
  main.dataset.loading = "true";
  const shown = view.show(route, place);
  const focus = () => String(focusWithin(document.body));
  const before = focus();
  const wanted = await shown;
  if (route !== latest) return;
  delete main.dataset.loading;
  const target = (place && restore(place)) || wanted || firstInSight() || scroller();
  // Whoever is in a field, or has moved on while the view loaded, is left there.
  const now = document.activeElement;
  const stayed = focus() === before && (place || !now.matches("input, select"));
  if (stayed || now.matches("body, main, .feed, .scroll")) target?.focus({ preventScroll: true });
}

box.form.addEventListener("submit", (event) => {
  event.preventDefault();
  const filters = latest.segments[0] === "search" ? latest.parameters : {};
  location.hash = pastedHref(box.value) ?? href(["search"], { ...filters, text: box.value });
  (scroller() ?? main).focus();
});

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
navigate();
