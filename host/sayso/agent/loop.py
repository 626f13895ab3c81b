"""The loop inside a turn: ask the model, run its calls, hand over what the person typed meanwhile, repeat."""

import asyncio
import time
from collections.abc import Callable, Sequence

from sayso.agent.asking import ask, with_retries
from sayso.agent.compaction import compact
from sayso.agent.turn import HostTurn
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.ledger.state import Conversation
from sayso.providers.model import Model, ModelError, Request
from sayso.values.messages import Reply, ToolSpec, estimate
from sayso.values.updates import Notice
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Hook
from sayso_approvals.revision import digest

COMPACT_AT = 0.8


def context_used(conversation: Conversation, fixed: int) -> int:
    """The tokens of the next request: our guess, or the provider's last count with what came since, if that is more."""
    counted = 0
    if reply := conversation.reply:
        counted = reply.message.usage.input_tokens + reply.message.usage.output_tokens
        for seq, message in reversed(conversation.entries):
            if seq <= reply.seq:
                break
            counted += estimate(message)
    return max(counted, fixed + conversation.tokens)


async def _heed_abort() -> None:
    """A listener that aborts does so from inside this task, and a cancellation waits for the next suspension."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)


class Agent:
    """Drives the turns of one session with a model."""

    def __init__(self, scope: Scope, max_steps: int, record_model: Callable[[], None]) -> None:
        self.fixed_tokens = 0
        """A guess at what the system prompt and the tools took in the latest turn."""
        self._scope = scope
        self._max_steps = max_steps
        self._record_model = record_model
        self._journal = scope.journal
        self._conversation = scope.journal.state.conversation
        self._tools: tuple[Sequence[ToolSpec], str, int] = ((), "", 0)

    async def run(self, turn: HostTurn, model: Model, prompt: str) -> Reply:
        """Go on until the model stops and nothing is queued, and return its last reply."""
        self._record_model()
        # An abort or a crash may have left one, which is not what the person is asking for now.
        self._hand_back([each for each in self._oversized(model) if each.turn != turn.number])
        await turn.prepare(prompt)
        tools, steps = turn.tools, self._max_steps
        system, listed = self._stored(turn, tools)
        request = e.Requested(turn=turn.number, model=model.name, system=system, tools=listed)
        may_compact = True
        for _ in range(steps):
            full = context_used(self._conversation, self.fixed_tokens) > COMPACT_AT * model.context_window
            # No summary makes room for an oversized prompt. It is still sent, since the window may be only a guess.
            if may_compact and full and not self._oversized(model):
                may_compact = await self._make_room(model)
            replied = await self._ask(model, turn, tools, request)
            await _heed_abort()
            reply = replied.message
            if turn.hooks.listens(Hook.REPLY):
                usage = reply.usage.model_dump()
                await turn.hooks.tell(Hook.REPLY, {"text": reply.text, "model": model.name, "usage": usage})
            if reply.truncated:
                self._scope.emit(Notice(message="The reply was cut off by the token limit."))
            if reply.calls:
                await turn.calls.run(reply.calls, turn.offered, replied.seq)
                await _heed_abort()
                turn.tell_news()
            if not self._deliver("steering") and not reply.calls and not self._deliver("follow-up"):
                return reply
        hint = "Say “go on” to continue, or raise max_steps."
        raise SaysoError(Code.STEP_LIMIT, f"the turn reached its limit of {steps} steps", hint)

    def _stored(self, turn: HostTurn, tools: Sequence[ToolSpec]) -> tuple[str, str]:
        """Store the system prompt and the tools, each once a session, and return their hashes."""
        if tools != self._tools[0]:
            listed = "".join(spec.model_dump_json() for spec in tools)
            self._tools = (tools, digest(listed.encode()), estimate(listed))
        system, (_, hash, tokens) = digest(turn.system.encode(errors="replace")), self._tools
        if system not in self._journal.state.stored:
            self._journal.record(e.PromptStored(hash=system, text=turn.system), sync=False)
        if hash not in self._journal.state.stored:
            self._journal.record(e.ToolsStored(hash=hash, tools=tuple(tools)), sync=False)
        self.fixed_tokens = tokens + estimate(turn.instructions)
        return system, hash

    async def _make_room(self, model: Model) -> bool:
        """Compact, and say whether it is worth trying again in this turn. The request may well fit as it is."""
        try:
            await compact(self._journal, model, "threshold", self._scope.emit)
        except SaysoError as error:
            if error.code is not Code.COMPACTION_FAILED:
                raise
            self._scope.emit(Notice(message=f"{error} ({error.code})"))
            return False
        return True

    async def _ask(self, model: Model, turn: HostTurn, tools: Sequence[ToolSpec], request: e.Requested) -> e.Replied:
        async def attempt() -> e.Replied:
            seq, began = self._journal.record(request, sync=False).seq, time.monotonic()
            try:
                reply = await ask(model, Request(turn.instructions, conversation.messages, tools, effort=effort), emit)
            except ModelError as error:
                message = self._scope.mask(error.message)
                self._journal.record(e.RequestFailed(turn=request.turn, request=seq, code=error.code, message=message))
                raise
            milliseconds = round((time.monotonic() - began) * 1000)
            # The next checkpoint or the turn's end makes it durable, and nothing acts on it before either.
            replied = e.Replied(turn=request.turn, request=seq, message=reply, milliseconds=milliseconds)
            return self._journal.record(replied, sync=False)

        emit, conversation, chosen = self._scope.emit, self._conversation, self._journal.state.model
        effort = chosen.effort if chosen else None
        try:
            try:
                return await with_retries(attempt, emit)
            except ModelError as error:
                mendable = error.code is Code.MODEL_OVERFLOW and not self._oversized(model)
                if not (mendable and await compact(self._journal, model, "overflow", emit)):
                    raise
            return await with_retries(attempt, emit)
        except ModelError as error:
            overflow = error.code is Code.MODEL_OVERFLOW
            prompts = self._oversized(model) or [*conversation.prompts.values()] * overflow
            self._hand_back(prompts)
            turn.undelivered += [each.text for each in prompts if each.turn == turn.number and each.origin != "host"]
            if overflow and prompts:
                error.hint = "Send less, save the text to a file and name that, or choose a larger model with /model."
            raise

    def _oversized(self, model: Model) -> list[e.Prompted]:
        """The unanswered prompts that would not fit even if there were no history."""
        return [each for each in self._conversation.prompts.values() if estimate(each.text) > model.context_window]

    def _hand_back(self, prompts: Sequence[e.Prompted]) -> None:
        for prompt in prompts:
            self._journal.record(e.Withdrawn(turn=self._journal.state.turn, withdrawn=prompt.seq))
            size = f"{len(prompt.text):,} characters"
            self._scope.emit(Notice(message=f"A message of {size} is too long, and is left out of the conversation."))

    def _deliver(self, kind: str) -> bool:
        """Move queued messages into the conversation: all steering at once, or one follow-up."""
        due = [queued for queued in self._conversation.queue.values() if queued.kind == kind]
        for queued in due if kind == "steering" else due[:1]:
            self._journal.record(
                e.Prompted(turn=queued.turn, text=queued.text, origin=queued.origin, queued=queued.seq)
            )
        return bool(due)
