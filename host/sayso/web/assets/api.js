// Addresses: of the server's API, which lies beside this file and so behind the token, and of the page's own views.

function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

const joined = (segments) => segments.map(encodeURIComponent).join("/");

export const apiUrl = (segments, parameters = {}) =>
  new URL(`api/${joined(segments)}${query(parameters)}`, import.meta.url);

/** Ask the server. A failure is thrown as an object with a `message` and a `hint`. */
export async function get(segments, parameters) {
  const gone = { message: "The viewer does not answer.", hint: "Start sayso web, and open its new address." };
  const response = await fetch(apiUrl(segments, parameters)).catch(() => Promise.reject(gone));
  const answer = await response.json().catch(() => Promise.reject(gone));
  if (!response.ok) throw answer;
  return answer;
}

export const href = (segments, parameters = {}) => `#/${joined(segments)}${query(parameters)}`;

export const eventHref = ({ session, seq }, filters) => href(["s", session, "trajectory", seq], filters);

/** The view of a citation, or null if `text` is none: 12:30:31 is a time to search for. */
export function citationHref(text) {
  const [, session, seq] = text.trim().match(/^(\d{8}-[0-9a-f]{10}):(\d{1,9}):\d+$/) ?? [];
  return session ? eventHref({ session, seq }) : null;
}

/** The view that the address bar names. */
export function currentRoute() {
  const [path, search] = location.hash.slice(2).split("?");
  const parameters = Object.fromEntries(new URLSearchParams(search));
  return { segments: path.split("/").map(decodeURIComponent), parameters };
}
