// A session's extensions: a menu of their revisions, the chosen one, and the receipts on a timeline.

import { eventHref, get, href, receiptsOnly, revisionHref, seqOf } from "./api.js";
import { fill, h } from "./dom.js";
import { doubtOf, empty, facts, failure, line, load, notFound, scrolling, section, toneOf, when } from "./parts.js";
import { revisionPane, statusBadges } from "./review.js";
import { rove } from "./rows.js";
import { passed } from "./verdict.js";

const timeline = (receipts, revision) =>
  rove(h("ol.timeline.rows", receipts.map((receipt) =>
    h(receipt.revision === revision ? "li.chosen" : "li", { "data-tone": toneOf(receipt) },
      h("a.row", { href: eventHref(receipt) },
        h("div", h("strong", receipt.revision), " ", receipt.outcome, " ", doubtOf(receipt)),
        facts(receipt.actor, when(receipt.time), line(receipt)))))));

function menu(session, extensions, asked) {
  const entry = (extension, each) => {
    const current = extension === asked.extension && each.revision === asked.revision;
    const address = revisionHref({ session, extension, revision: each.revision });
    return h("a.row", { href: address, "aria-current": current && "true" },
      each.revision, h("span", statusBadges(each)));
  };
  const node = h("nav.menu.rows", { "aria-label": "Revisions" }, extensions.map(({ id, revisions }) => [
    h("a.row.name", { href: href(["s", session, "extensions", id]) }, id),
    revisions.toReversed().map((each) => entry(id, each)),
  ]));
  return rove(node, node.querySelector("[aria-current]"));
}

/** Endpoints and programs are recorded by several types of event, which only the page of a hash puts together. */
function activity(session, extension, hash) {
  const button = (label, address) => h("a.button", { href: address }, label);
  const events = (type) => href(["s", session, "trajectory"], { type, extension });
  return h("div.actions",
    !receiptsOnly && [button("Calls", events("tool")), button("Model calls", events("model/used"))],
    button("All its events", events()),
    hash && button("Endpoints and programs", href(["hash", hash])));
}

export function extensionsTab(session, overview) {
  const [verdict, content] = [h("div"), h("div")];
  let route, listed;

  async function read([name, number], { at, against }, extensions) {
    const extension = name ? extensions.find((each) => each.id === name) : extensions[0];
    const revision = number || extension?.revisions.at(-1)?.revision;
    const asked = { session, extension: extension?.id, revision, at: seqOf(at), against };
    const path = ["sessions", session, "extensions", asked.extension, revision];
    const question = { at: Number.isNaN(asked.at) ? at : asked.at, against };
    const found = extension && revision && (await get(path, question).catch((error) => ({ error })));
    return { extensions, name, extension, asked, found };
  }

  function draw({ extensions, name, extension, asked, found }) {
    if (!extensions.length && !name) return empty("No extensions", "Nothing was defined in this session.");
    const chosen = () => {
      if (!extension) return notFound(`This session has no extension ${name}.`);
      if (!found) return empty(extension.id, "No revision of it was ever defined.");
      if (found.error) return failure(found.error);
      return revisionPane(found, asked, extension.revisions.map((each) => each.revision));
    };
    return h("div.extensions", menu(session, extensions, asked), h("div.revision", chosen()),
      extension && h("div.side",
        section("What it did", activity(session, extension.id, found?.hash)),
        section("Receipts", timeline(extension.receipts, asked.revision))));
  }

  const list = () => get(["sessions", session, "extensions"]);
  const showVerdict = (given) => fill(verdict, given.ok && passed(given));

  async function show(...wanted) {
    const moved = route?.[0].join() !== wanted[0].join();
    route = wanted.slice(0, 2);
    const asked = list().then((extensions) => ((listed = JSON.stringify(extensions)), read(...route, extensions)));
    await load(content, asked, draw);
    if (moved) content.closest(".scroll").scrollTo(0, 0);
    return content.querySelector(".menu [aria-current]");
  }

  /** A review reads the whole ledger, so it is asked for again only when a receipt or a status has changed. */
  async function changed({ overview: now, stale }) {
    showVerdict(now.verdict);
    if (stale || listed !== JSON.stringify(await list().catch(() => null))) show(...route);
  }

  showVerdict(overview.verdict);
  return { node: scrolling("Extensions", h("div.column.broad", verdict, content)), show, changed };
}
