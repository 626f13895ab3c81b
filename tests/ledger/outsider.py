"""A verifier of chain, signatures and rules that knows docs/ledger-format.md, and none of sayso's code."""

import itertools
import json
import re
from collections import deque
from types import SimpleNamespace

from blake3 import blake3
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

CLOSING = b'{"type":"export"'
SINCE_2 = ("session/upgraded", "session/key-changed", "session/refusals", "program/started")
SINCE_2 += ("job/started", "job/ended", "git/restored")
SINCE_2 += ("workspace/changed", "workspace/undone", "workspace/redone")
NETWORK = ("network/reached", "network/traffic")
USES = (*NETWORK, "model/used", "extension/blocked", "model/chosen", "message/withdrawn", "file/seen")
EVIDENCE = ("session", "session/upgraded", "session/key-changed", "session/refusals", "source/stored")
EVIDENCE += ("packages/resolved", "network/reached")
STEPS = {
    "approved": dict.fromkeys(["pending", "rejected", "revoked", "approved"], "approved") | {"suspended": "suspended"},
    "rejected": {"pending": "rejected"},
    "revoked": {"approved": "revoked"},
    "started": {"approved": "running", "suspended": "running"},
    "rolled-back": {"approved": "running", "suspended": "running"},
    "restart": {"running": "running"},
    "stopped": {"running": "approved", "suspended": "approved"},
    "resumable": {"running": "suspended"},
}
ASKED_FOR = {"defined": "define", "updated": "define", "started": "run", "rolled-back": "rollback"}
ASKED_FOR |= {"stopped": "stop", "removed": "remove"}


def encoded(*statement):
    return b"".join(b"%d:%b" % (len(field), field) for field in (str(each).encode() for each in statement))


def approval_statement(line):
    named = (
        line.get(name, "") for name in ("session", "seq", "extension", "revision", "hash", "person", "via", "lock")
    )
    grants = line["grants"]
    paths = (f"{way}:{path}" for way in ("read", "write") for path in grants[way])
    powers = ["powers", *(f"power:{each}" for each in grants["powers"])] if "powers" in grants else []
    signers = (["signer", each["person"], each["key"], each["signature"]] for each in line.get("signers", ()))
    return "sayso/approval", *named, *paths, *powers, *itertools.chain(*signers)


def extract(line):
    """What the chain of receipts covers of a line, or None."""
    kind, kept = line["type"], {name: value for name, value in line.items() if name not in ("chain", "receipts_only")}
    if kind == "broker/used" and line["power"] == "http":
        kept["detail"] = re.search(r"[a-z]+://[^/\s]+", line["detail"])[0]
    elif kind == "program/started" or (kind == "broker/used" and line["power"] == "run"):
        kept |= {name: line[name].split(" ")[0] for name in ("detail", "command") if name in line}
    elif not (kind.startswith("extension/") or kind in EVIDENCE or line.get("decision") == "denied"):
        return None
    if kind != "extension/blocked":
        kept |= {name: "[withheld]" for name in ("message", "hint", "reason", "what") if line.get(name)}
    return json.dumps(kept, ensure_ascii=False, separators=(",", ":")).encode()


def first_bad_line(data, anchor=None):
    """The number of the first bad line of a ledger with its anchor, or of an export. None means that all is well."""
    reader, lines = Reader(), [line + b"\n" for line in data.split(b"\n")]
    if not (lines[-1].startswith(CLOSING) or reader.fits(lines[-1], lines[-2][-67:-3] if lines[1:] else b"")):
        lines.pop()
    wanted = json.loads(anchor) if anchor and anchor.strip(b"\0") else {"seq": -1}
    for seq, line in enumerate(lines):
        try:
            if anchor is None and line.startswith(CLOSING):
                closing = json.loads(line)
                assert (closing["seq"], closing["chain"], seq + 1) == (seq - 1, reader.chain, len(lines))
                purpose = "sayso/receipts" if reader.header.get("receipts_only") else "sayso/export"
                reader.signed(closing, purpose, reader.header["id"], seq - 1, reader.chain)
            else:
                reader.take(line, seq)
                assert seq != wanted["seq"] or reader.chain == wanted["chain"]
        except (AssertionError, InvalidSignature, LookupError, ValueError):
            return seq + 1
    whole = reader.sealed and (lines[-1].startswith(CLOSING) if anchor is None else len(lines) > wanted["seq"])
    return None if whole else len(lines) + 1


class Reader:
    def __init__(self):
        self.chain, self.sealed, self.in_turn, self.scheduled = "", False, False, 0
        self.sources, self.intents, self.numbers, self.extensions = set(), deque(), {}, {}
        self.evidence, self.key_since = "", 0

    def fits(self, line, previous):
        return line[-77:] == b',"chain":"%b"}\n' % blake3(previous + line[:-77]).hexdigest().encode()

    def signed(self, line, *statement):
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.key))
        key.verify(bytes.fromhex(line["signature"]), encoded(*statement))

    def take(self, raw, seq):
        assert raw.startswith(b'{"type":"') and self.fits(raw, self.chain.encode())
        line = json.loads(raw)
        kind = line["type"]
        assert (kind == "session") == (seq == 0)
        if seq and self.header.get("receipts_only"):
            assert line["seq"] > self.last["seq"] and (kind == "seal" or extract(line) == raw[:-77] + b"}")
            seq = line["seq"]
        assert line["seq"] == seq
        assert kind not in ("seal", "turn/started") or not self.intents  # Rule 5.
        if kind == "session":
            assert line["format"] in (1, 2)
            self.header, self.format, self.key = line, line["format"], line["key"]
        elif kind == "session/upgraded":  # Rule 13.
            assert (self.format, line["format"]) == (1, 2)
            self.format = 2
        elif kind in (*SINCE_2, *USES):
            assert self.format == 2
            if kind == "session/key-changed":
                self.key, self.key_since = line["key"], seq
            elif kind == "extension/blocked":
                self.receipt("blocked", line)
        elif kind == "seal":
            previous = line.get("previous", self.chain)
            self.signed(line, "sayso/seal", self.header["id"], seq, previous, *[self.evidence] * (self.format > 1))
            self.sealed = True
        elif kind in ("turn/started", "turn/ended"):
            self.in_turn = kind == "turn/started"
        elif kind == "source/stored":  # Rule 2.
            assert line["hash"] == blake3(line["text"].encode()).hexdigest()
            self.sources.add(line["hash"])
        elif kind in ("tool/started", "broker/used") and "extension" in line:  # Rule 12.
            extension = self.extensions[line["extension"]]
            assert extension.revisions[line["revision"]] is extension.current and extension.current.status == "running"
        elif kind.startswith("extension/"):
            self.receipt(kind.removeprefix("extension/"), line)
        self.chain = line["chain"]
        if covered := extract(line):
            self.evidence = blake3(self.evidence.encode() + covered).hexdigest()
        self.last = line

    def receipt(self, kind, line):
        name = line["extension"]
        step = next((flag for flag in ("restart", "resumable") if line.get(flag)), kind)
        assert line["session"] == self.header["id"]  # Rule 1.
        assert not self.in_turn or step in ("intent-scheduled", "denied", "failed", "blocked", "restart")  # Rule 6.
        assert kind not in ("approved", "rejected", "revoked") or line["actor"] == "person"  # Rule 7.
        self.intent(kind, line)
        if line.get("request") == "define" or (kind in ("defined", "updated") and "intent" not in line):  # Rule 3.
            assert re.fullmatch("r[1-9][0-9]*", line["revision"])
            assert int(line["revision"][1:]) > self.numbers.get(name, 0)
            self.numbers[name] = int(line["revision"][1:])
        if kind in ("defined", "updated"):
            assert line["hash"] in self.sources
            extension = self.extensions.setdefault(name, SimpleNamespace(revisions={}, current=None, guarded=False))
            extension.revisions[line["revision"]] = SimpleNamespace(hash=line["hash"], status="pending")
        elif kind == "removed":  # Rule 10.
            gone = self.extensions.pop(name).revisions.values() if "revision" in line else ()
            assert not {each.status for each in gone} & {"running", "suspended"}
        elif line.get("blocks") and "revision" in line:  # Rule 8.
            assert self.extensions[name].revisions[line["revision"]].hash == line["hash"]
        elif step in STEPS:
            self.step(kind, step, line, self.extensions[name])

    def intent(self, kind, line):  # Rule 4.
        if kind == "intent-scheduled":
            self.scheduled += 1
            assert line["intent"] == f"i{self.scheduled}"
            self.intents.append(line)
        elif "intent" in line:
            due = self.intents.popleft()
            names = ("intent", "extension", *(("revision", "hash") if "hash" in due else ()))
            assert not self.in_turn and all(due[name] == line[name] for name in names)
            assert kind in ("denied", "failed") or ASKED_FOR[kind] == due["request"]

    def step(self, kind, step, line, extension):  # Rules 8, 9 and 11.
        revision = extension.revisions[line["revision"]]
        assert revision.hash == line["hash"]
        revision.status = STEPS[step][revision.status]
        if kind == "approved":
            self.signed(line, *approval_statement(line))
            revision.approval = line["seq"]
        elif kind in ("started", "rolled-back"):
            assert self.key_since < line["approval"] == revision.approval and not (
                extension.guarded and line["actor"] == "model"
            )
            if step != "restart":
                extension.current, extension.guarded = revision, line["guard"]
        elif step == "stopped" and revision is extension.current:
            assert not extension.guarded or line["actor"] == "person"
            extension.current, extension.guarded = None, False
