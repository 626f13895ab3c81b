// Build elements. A string only ever becomes a text node, so recorded text cannot become markup.

// Control characters, and those that reorder a line.
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

export const CONTROLS = "a[href], button, input, select, summary, [tabindex]";

function spelled(text) {
  const name = (character) => `<U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`;
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, name);
}

function label(node) {
  const own = node.getAttribute("name") ?? node.getAttribute("href") ?? node.getAttribute("aria-label");
  const row = node.closest("[data-id]");
  return `${row?.dataset.id} ${node.className} ${row === node ? "" : (own ?? node.textContent)}`;
}

const namesakes = (scope, name) => [...scope.querySelectorAll(CONTROLS)].filter((each) => label(each) === name);

/** What tells the focused control apart within `scope`, also once that has been drawn anew. */
export function focusWithin(scope) {
  const node = document.activeElement;
  if (node === scope || !scope.contains(node)) return null;
  return [label(node), namesakes(scope, label(node)).indexOf(node)];
}

export const controlAt = (scope, [name, number]) => namesakes(scope, name).at(number);

/** Replace the children of `node`, and keep the focus. Lists are flattened; null, undefined, false and "" left out. */
export function fill(node, ...children) {
  const focus = node.isConnected && focusWithin(node);
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  const fragment = document.createDocumentFragment();
  for (const child of present) fragment.append(child instanceof Node ? child : spelled(child));
  node.replaceChildren(fragment);
  if (focus) (controlAt(node, focus) ?? node.closest("[tabindex]")).focus({ preventScroll: true });
  return node;
}

/** An element: `h("a.row", {href, onclick}, ...children)`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value || value === 0) node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** Mark `node` as the current one of its kind within `scope`. */
export function markCurrent(scope, node) {
  for (const each of scope.querySelectorAll("[aria-current]")) each.removeAttribute("aria-current");
  node?.setAttribute("aria-current", "true");
}
