"""Write ledgers as a session would, without running one."""

from sayso.ledger import events as e
from sayso.ledger.store import draft
from sayso.values.messages import Reply, Text, ToolCall, ToolResult, Usage
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants

SOURCE = '''\
# /// script
# [tool.sayso]
# read = ["data"]
# ///
"""Count words."""

from sayso_worker import tool


@tool
def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())
'''


class Scribe:
    """One session. It is in memory until `save`, and after that each event goes to disk."""

    def __init__(self, store, workspace, **header):
        self.store = store
        self.journal = draft(store.signer, workspace, **header)
        self.id = self.journal.session
        self.turn = 0

    @property
    def path(self):
        return self.store.path(self.id)

    def cite(self, event):
        return f"{self.id}:{event.seq}:{event.seq + 1}"

    def add(self, event):
        return self.journal.record(event, sync=False)

    def save(self):
        self.store.save(self.journal)
        return self

    def begin(self, text):
        self.turn += 1
        self.started = self.add(e.TurnStarted(turn=self.turn))
        return self.add(e.Prompted(turn=self.turn, text=text))

    def reply(self, *parts):
        self.request = self.add(e.Requested(turn=self.turn, model="scripted", system="s", tools="t"))
        parts = tuple(Text(text=part) if isinstance(part, str) else part for part in parts)
        message = Reply(parts=parts, usage=Usage(input_tokens=100, output_tokens=10))
        return self.add(e.Replied(turn=self.turn, request=self.request.seq, message=message, milliseconds=420))

    def call(self, tool, arguments, *, launch=None, id="c1"):
        """A reply with one call, and its checkpoint."""
        reply = self.reply(ToolCall(id=id, name=tool, arguments=arguments))
        owner = {"extension": launch.extension, "revision": launch.revision, "launch": launch.seq} if launch else {}
        return self.add(e.ToolStarted(turn=self.turn, reply=reply.seq, tool_call=id, tool=tool, **owner))

    def result(self, checkpoint, text, **fields):
        result = ToolResult(id=checkpoint.tool_call, name=checkpoint.tool, text=text, **fields)
        links = {"reply": checkpoint.reply, "started": checkpoint.seq}
        return self.add(e.ToolFinished(turn=self.turn, result=result, milliseconds=7, **links))

    def end(self):
        ended = self.add(e.TurnEnded(turn=self.turn))
        self.journal.seal()
        return ended

    def chat(self, prompt, answer="ok"):
        """A whole turn. Returns its prompt and its reply."""
        events = self.begin(prompt), self.reply(answer)
        self.end()
        return events

    def compact(self, summary, kept):
        entries = self.journal.state.conversation.entries
        shadowed = sum(seq < kept.seq for seq, _ in entries)
        total = self.journal.state.conversation.usage
        return self.add(e.Compacted(reason="manual", summary=summary, shadowed=shadowed, kept=kept.seq, total=total))

    def target(self, extension, source):
        revision = self.journal.state.lifecycle.next_revision(extension)
        hash = self.journal.store_source(source.encode())
        return {"session": self.id, "extension": extension, "revision": revision, "hash": hash}

    def define(self, extension="words", source=SOURCE):
        target = self.target(extension, source)
        self.add((r.Defined if target["revision"] == "r1" else r.Updated)(**target, actor="person"))
        return target

    def approve(self, target, person="ada", grants=None):
        grants = grants or Grants(read=(f"{self.journal.state.header.workspace}/data",))
        return self.journal.approve(r.Approved(**target, actor="person", person=person, via="terminal", grants=grants))

    def start(self, target, approval):
        return self.add(r.Started(**target, actor="person", approval=approval.seq, sandbox="landlock"))
