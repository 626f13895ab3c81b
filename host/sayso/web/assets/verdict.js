// The server's verdict on a ledger, as a badge and as a notice. The sentences are those of `sayso audit verify`.

import { eventHref } from "./api.js";
import { h } from "./dom.js";
import { badge, capital, count, notice, sessionLink } from "./parts.js";

const TITLES = {
  damaged: "is damaged",
  "too new": "needs a newer sayso",
  "unknown key": "was signed by a key that is not trusted here",
  unreadable: "cannot be read",
};

const toneOf = ({ ok, own, word }) => (ok ? (own ? "good" : "warn") : word === "too new" ? "warn" : "bad");

export function verdictBadge(verdict) {
  const { ok, own, word, line } = verdict;
  const rest = ok ? (own ? "" : " with another key") : line ? ` at line ${line}` : "";
  return badge(word + rest, toneOf(verdict));
}

/** A sentence for the terminal, with what it has between backticks set as code. */
const withCode = (text) => text.split("`").map((part, number) => (number % 2 ? h("code", part) : part));

/** The notice of a ledger that passes. */
export const passed = (verdict) =>
  notice(toneOf(verdict), verdict.own ? "Verified" : "Verified with a key that this machine does not hold",
    withCode(`${verdict.receipts_only ? "The receipts of " : ""}${count(verdict.lines, "line")} fit the chain, the ` +
      `signatures and the rules. ${verdict.remarks.join(" ")}`));

/** The banner of a session that does not pass, and of which so many lines are `readable`. */
export function failed(session, verdict, readable) {
  const { word, line, sealed, message, hint } = verdict;
  const seal = h("a", { href: eventHref({ session, seq: sealed - 1 }) }, `line ${sealed}`);
  return notice(toneOf(verdict), `This ledger ${TITLES[word]}${line ? ` at line ${line}` : ""}`,
    sealed ? ["Rely on nothing after its last good seal, on ", seal, "."] : "Rely on nothing in it.",
    line > readable && `Nothing is shown from line ${line} on.`,
    h("details", h("summary", `${capital(message)}.`), h("p.prose", hint)));
}

/** For each of the `failing` sessions that an answer draws on, a notice that ends with the `consequence`. */
export const failures = (failing, consequence) =>
  Object.entries(failing).map(([session, verdict]) =>
    notice(toneOf(verdict), ["The ledger of ", sessionLink(session), ` ${TITLES[verdict.word]}`],
      `${capital(verdict.message)}. ${consequence}`));
