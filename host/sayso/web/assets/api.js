// Addresses: of the server's API, which lies beside this file and so behind the token, and of the page's own views.
//
// The API counts events by seq, from 0. The page and its addresses count by line, from 1, as `sayso audit` does.

function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

const joined = (segments) => segments.map(encodeURIComponent).join("/");

export const apiUrl = (segments, parameters = {}) =>
  new URL(`api/${joined(segments)}${query(parameters)}`, import.meta.url);

/** A number that JavaScript would round, as it was written. */
export class Digits {
  constructor(text) {
    this.toString = () => text;
    this.toJSON = () => JSON.rawJSON(text);
  }
}

const exact = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? new Digits(context.source) : value;

/** Ask the server. A failure is thrown as an object with a `message` and a `hint`. */
export async function get(segments, parameters) {
  const gone = { message: "The viewer does not answer.", hint: "Start sayso web, and open its new address." };
  const response = await fetch(apiUrl(segments, parameters)).catch(() => Promise.reject(gone));
  if (response.status === 403) throw gone;
  const text = await response.text();
  if (response.headers.get("content-type") !== "application/json") throw { message: text };
  const answer = JSON.parse(text, exact);
  if (!response.ok) throw answer;
  return answer;
}

export const href = (segments, parameters = {}) => `#/${joined(segments)}${query(parameters)}`;

export const lineOf = (seq) => `L${seq + 1}`;

/** The seq that part of an address names, as `L13` or as the bare seq `12`. It is NaN if that is neither. */
export function seqOf(text) {
  if (!text) return undefined;
  const [, line, seq] = text.match(/^(?:L([1-9]\d{0,8})|(\d{1,9}))$/) ?? [];
  return line ? line - 1 : Number(seq);
}

export const eventHref = ({ session, seq }, filters) => href(["s", session, "trajectory", lineOf(seq)], filters);

/** A revision, under the approval that was in force `at` a seq if one is given. */
export const revisionHref = ({ session, extension, revision, at }, against) =>
  href(["s", session, "extensions", extension, revision], { at: at == null ? "" : lineOf(at), against });

/** The view of a citation or a hash, or null if `text` is neither: 12:30:31 is a time to search for. */
export function pastedHref(text) {
  if (/^[0-9a-f]{64}$/i.test(text.trim())) return href(["hash", text.trim().toLowerCase()]);
  const [, session, seq] = text.trim().match(/^(\d{8}-[0-9a-f]{10}):(\d{1,9}):\d+$/) ?? [];
  return session ? eventHref({ session, seq: Number(seq) }) : null;
}

/** The view that the address bar names. */
export function currentRoute() {
  const [path, ...search] = location.hash.slice(2).split("?");
  const parameters = Object.fromEntries(new URLSearchParams(search.join("?")));
  return { segments: path.split("/").map(decodeURIComponent), parameters };
}

/** What holds for as long as the server runs: the choices of the filters, and the verdict on its `export` if any. */
export const about = await get(["about"]);

export const receiptsOnly = Boolean(about.export?.receipts_only);
