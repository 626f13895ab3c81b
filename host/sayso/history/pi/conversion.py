"""Turn a branch of Pi's entries into events that a session can resume from."""

import contextlib
from base64 import b64decode
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sayso.history.pi.entries import Block, Entry, Message, Tokens
from sayso.history.pi.reading import Branch
from sayso.ledger import events as e
from sayso.values.messages import IMAGE_SIGNATURES, Image, Reply, Text, Thinking, ToolCall, ToolResult, Usage
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event

_CUT_SHORT = {"aborted": Code.TURN_ABORTED, "error": Code.MODEL_REJECTED}
_NOT_STARTED = "The reply that made this call was cut short, so it did not run."
_UNKNOWN = "The imported session has no result for this call. Check its effects before repeating it."

_Results = defaultdict[str | None, deque[tuple[Message, str]]]


class Conversion:
    """The events for `branch`, whose `left_out` it adds to."""

    def __init__(self, branch: Branch) -> None:
        self.events: list[Event] = []
        self.messages: list[int] = []
        """The seq of each message."""
        self.closed = 0
        self._left_out = branch.left_out
        self._time = ""
        self._turn = 0
        self._ending: e.TurnEnded | None = None
        self._usage = Usage()
        self._kept = 0
        self._places: dict[str | None, int] = {}
        """For each entry, the seq from which on a compaction that keeps it keeps everything."""
        self._said: list[tuple[Message, int]] = []
        self._reply = 0

        if branch.title:
            self._add(e.Titled(title=branch.title))
        self._convert(branch.entries)
        self._end_turn()
        if not self.messages:
            raise SaysoError(Code.FILE_UNREADABLE, "it holds no conversation", "Choose another session.")

    def _convert(self, entries: Sequence[Entry]) -> None:
        results = self._results(entries)
        for index, entry in enumerate(entries):
            self._time = _time(entry.timestamp) or self._time
            # A cut that would part a result from its call moves back to the call.
            is_result = entry.message and entry.message.role == "toolResult"
            place = self._places[entry.id] = self._reply if is_result else len(self.events) + 1
            if entry.message:
                self._said.append((entry.message, place))
                self._message(entry.message, results[index])
            elif entry.type == "custom_message":
                self._prompt(self._text(entry.content), "host")
            elif entry.type == "branch_summary":
                self._prompt(f"A branch of this conversation was explored and left:\n\n{entry.summary}", "host")
            elif entry.type == "compaction":
                self._compact(entry)
            elif entry.type != "session_info":
                self._left_out[f"{(entry.custom_type or entry.type or 'untyped')[:60]} entries"] += 1
        if orphans := sum(len(queue) for each in results.values() for queue in each.values()):
            self._left_out["tool results without a call"] += orphans

    def _results(self, entries: Sequence[Entry]) -> defaultdict[int, _Results]:
        """The results between each reply and the next, by call id. Pi stores them in any order, among other lines."""
        found: defaultdict[int, _Results] = defaultdict(lambda: defaultdict(deque))
        reply = -1
        for index, entry in enumerate(entries):
            if entry.message and entry.message.role == "assistant":
                reply = index
            elif entry.message and entry.message.role == "toolResult":
                found[reply][entry.message.tool_call_id].append((entry.message, _time(entry.timestamp)))
        return found

    def _message(self, message: Message, results: _Results) -> None:
        match message.role:
            case "user":
                self._prompt(self._text(message.content), "person")
            case "assistant":
                self._answer(message, results)
            case "custom" | "hookMessage":
                self._prompt(self._text(message.content), "host")
            case "bashExecution" if message.exclude_from_context:
                self._left_out["shell commands that were hidden from the model"] += 1
            case "bashExecution":
                status = f"\n[exit status {message.exit_code}]" if message.exit_code else ""
                self._prompt(f"The person ran a command:\n$ {message.command}\n{message.output}{status}", "host")
            case role if role != "toolResult":
                self._left_out[f"{role[:60]} messages"] += 1

    def _prompt(self, text: str, origin: str) -> None:
        if not text.strip():
            self._left_out["messages without text"] += 1
            return
        if origin == "person":
            self._end_turn()
        self._say(e.Prompted(turn=self._open_turn(), text=text, origin=origin))

    def _answer(self, message: Message, results: _Results) -> None:
        parts = tuple(filter(None, map(self._part, message.content)))
        turn, code = self._open_turn(), _CUT_SHORT.get(message.stop_reason or "")
        self._ending = e.TurnEnded(turn=turn, code=code, message=message.error_message if code else None)
        self._reply = len(self.events) + 1
        if not parts:
            self._left_out["messages without text"] += 1
            return
        reply = Reply(parts=parts, usage=_usage(message.usage), truncated=message.stop_reason == "length")
        self._usage += reply.usage
        self._say(e.Replied(turn=turn, message=reply))
        for call in reply.calls:
            if results[call.id]:
                found, time = results[call.id].popleft()
                result = self._result(call, found)
            else:
                why, text = (Code.NOT_STARTED, _NOT_STARTED) if code else (Code.OUTCOME_UNKNOWN, _UNKNOWN)
                result, time = ToolResult(id=call.id, name=call.name, text=f"{why}: {text}", code=why), ""
                self.closed += 1
            self._say(e.ToolFinished(time=time, turn=turn, reply=self._reply, result=result))

    def _part(self, block: Block) -> Text | Thinking | ToolCall | None:
        if block.type == "toolCall" and block.id and block.name:
            return ToolCall(id=block.id, name=block.name, arguments=block.arguments or {})
        if block.type == "thinking":
            return Thinking(text=block.thinking) if block.thinking else None
        return Text(text=text) if (text := self._text([block])) else None

    def _result(self, call: ToolCall, message: Message) -> ToolResult:
        picture = next((block for block in message.content if _is_picture(block)), None)
        return ToolResult(
            id=call.id,
            name=call.name,
            text=self._text([block for block in message.content if block is not picture]),
            code=Code.TOOL_FAILED if message.is_error else None,
            image=Image(media_type=picture.mime_type, data=picture.data) if picture else None,
        )

    def _text(self, blocks: Sequence[Block]) -> str:
        self._left_out.update(f"{block.type[:60]} blocks" for block in blocks if block.type != "text")
        return "\n".join(block.text for block in blocks if block.type == "text")

    def _compact(self, entry: Entry) -> None:
        if not entry.summary.strip():
            self._left_out["compactions without a summary"] += 1
            return
        own, tail = len(self.events) + 1, entry.retained_tail or []
        kept = self._places.get(entry.first_kept_entry_id, own)
        if tail and [message for message, _ in self._said[-len(tail) :]] == tail:
            kept, tail = self._said[-len(tail)][1], []
        elif tail:  # Version 4 stores a copy of what it keeps, which need not be the end of the conversation.
            kept = own
        first = bisect_left(self.messages, max(kept, self._kept))
        shadowed = first - bisect_left(self.messages, self._kept)
        self._kept = self.messages[first] if first < len(self.messages) else own
        usage = _usage(entry.usage)
        self._usage += usage
        figures = {"shadowed": shadowed, "kept": self._kept, "usage": usage, "total": self._usage}
        self._add(e.Compacted.model_validate({"reason": "imported", "summary": entry.summary} | figures))
        self._convert([Entry(type="message", message=message) for message in tail])

    def _open_turn(self) -> int:
        if not self._ending:
            self._turn += 1
            self._ending = e.TurnEnded(turn=self._turn)
            self._add(e.TurnStarted(turn=self._turn))
        return self._turn

    def _end_turn(self) -> None:
        if self._ending:
            self._add(self._ending.model_copy(update={"time": self.events[-1].time}))
            self._ending = None

    def _say(self, event: Event) -> None:
        self._add(event)
        self.messages.append(len(self.events))

    def _add(self, event: Event) -> None:
        self.events.append(event.model_copy(update={"time": event.time or self._time}))


def _is_picture(block: Block) -> bool:
    """Whether it is an image that can be sent to a model. Any other would fail each later request."""
    try:
        known = block.type == "image" and block.mime_type in IMAGE_SIGNATURES
        return known and bool(b64decode(block.data, validate=True))
    except ValueError:
        return False


def _usage(tokens: Tokens | None) -> Usage:
    if tokens is None:
        return Usage()
    read, written = tokens.cache_read or 0, tokens.cache_write or 0
    return Usage(
        input_tokens=(tokens.input or 0) + read + written,
        output_tokens=tokens.output or 0,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cost=(tokens.cost and tokens.cost.total) or None,
    )


def _time(stamp: Any) -> str:
    """Milliseconds from version 4 on, ISO 8601 before. Anything else gives no time."""
    with contextlib.suppress(ValueError, TypeError, OverflowError, OSError):
        moment = datetime.fromisoformat(stamp) if isinstance(stamp, str) else datetime.fromtimestamp(stamp / 1000, UTC)
        return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return ""
