// Build elements. A string only ever becomes a text node, so recorded text cannot become markup.

// Control characters, and those that reorder a line.
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

function spelled(text) {
  const name = (character) => `<U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`;
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, name);
}

/** Replace the children of `node`. Lists are flattened; null, undefined, false and "" are left out. */
export function fill(node, ...children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  const fragment = document.createDocumentFragment();
  for (const child of present) fragment.append(child instanceof Node ? child : spelled(child));
  node.replaceChildren(fragment);
  return node;
}

/** An element: `h("a.row", {href, onclick}, ...children)`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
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
