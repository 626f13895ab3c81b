"""`model_tokens`: questions to the session's model, which the host puts for the worker. The key stays in the host."""

import asyncio
import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Base64Bytes, Field

from sayso.extensions.power import Arguments, Asked, Method, Phase, Power, about, undeclared
from sayso.extensions.powers import pictures
from sayso.ledger import events as e
from sayso.values.messages import Usage, UserMessage, estimate
from sayso.values.schema import Schema
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import Problem
from sayso_approvals.reading.schemas import check_schema
from sayso_approvals.record import JsonObject

MAX_TOKENS = 10_000_000
LONGEST_ANSWER = 8192
_SHORTEST_ANSWER = 16
_MAX_SCHEMA_CHARACTERS = 8192
_USUAL = 200_000

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# model_tokens = 200000
# ///
"""Sort reviews by mood."""

from concurrent.futures import ThreadPoolExecutor

from sayso_worker import Context, tool

MOOD = {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}


@tool
def moods(ctx: Context, reviews: list[str]) -> list[str]:
    """Give the mood of each review."""
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda text: ctx.complete(text, system="Judge this review.", schema=MOOD), reviews)
        return [answer["mood"] for answer in answers]
'''


class _Prompt(Arguments):
    prompt: Annotated[str, Field(min_length=1)]
    system: str
    images: Annotated[list[Annotated[Base64Bytes, Field(strict=False)]], Field(max_length=pictures.MOST_PICTURES)]
    shape: JsonObject | None


async def _complete(asked: Asked, request: _Prompt) -> Any:
    mask = asked.scope.mask
    system, shape = mask(request.system), None if request.shape is None else _Shape(mask.value(request.shape))
    message = UserMessage(text=mask(request.prompt), images=tuple(map(pictures.checked, request.images)))
    await asked.obey_rules(Use(Effect.MODEL), {"prompt": message.text[:2000]})
    if shape is None:
        return await _ask(asked, system, message)
    system, again = f"{system}\n\n{shape.instruction}".lstrip(), message
    for _ in range(2):
        try:
            return shape.read(await _ask(asked, system, again))
        except ValueError as error:
            problem = str(error)[:500]
        again = message.model_copy(update={"text": f"{message.text}\n\nAn earlier answer was refused: {problem}"})
    hint = "Simplify the schema, or say more in the prompt."
    raise SaysoError(Code.HANDLER_FAILED, f"the model's answer twice did not fit the schema: {problem}", hint)


async def _ask(asked: Asked, system: str, message: UserMessage) -> str:
    """One request. The most that it could take is set aside first, so that several at once stay within the budget."""
    scope, spending, target = asked.scope, asked.caller.spending, asked.subject.target
    budget, needed = POWER.declared(asked.subject.manifest.permissions), estimate(system) + estimate(message)
    model, answer = scope.model()
    while True:
        longest = min(LONGEST_ANSWER, budget - spending.spent - needed)
        if longest < _SHORTEST_ANSWER:
            raise _over_budget(budget, f"{spending.spent:,} are spent, and this prompt takes about {needed:,}", needed)
        if spending.spent + sum(spending.held.values()) + needed + longest <= budget:
            break
        await asyncio.wait(spending.held, return_when=asyncio.FIRST_COMPLETED)
    asked.note(message.text[:300] + f" (pictures: {len(message.images)})" * bool(message.images))
    spending.held[ended := asyncio.get_running_loop().create_future()] = needed + longest
    usage, text = Usage(), ""
    code: Code | None = Code.INTERRUPTED
    try:
        with asked.clock.paused():
            reply = await answer(system, message, longest)
        usage, text, code = reply.usage, reply.text, None
    except SaysoError as error:
        code = error.code
        raise SaysoError(code, scope.mask(error.message), scope.mask(error.hint)) from None
    finally:
        spending.spent += usage.input_tokens + usage.output_tokens or needed + estimate(text)  # Some report nothing.
        del spending.held[ended]
        ended.set_result(None)
        used = e.ModelUsed(**about(target, asked.caller.invocation), model=model, usage=usage, code=code)
        scope.journal.record(used)
    if reply.truncated and longest < LONGEST_ANSWER:
        raise _over_budget(budget, f"the answer was cut off at the {longest:,} that were left", LONGEST_ANSWER)
    if reply.truncated:
        raise SaysoError(Code.LIMIT_EXCEEDED, "the model's answer was cut off as too long", "Ask for less at once.")
    return scope.mask(text)


def _over_budget(budget: int, why: str, needed: int) -> SaysoError:
    hint = f"Ask less in one call, or write under [tool.sayso]: model_tokens = {min(2 * (budget + needed), MAX_TOKENS)}"
    return SaysoError(Code.LIMIT_EXCEEDED, f"one call may use {budget:,} model tokens: {why}", hint)


class _Shape:
    """A worker's schema, held to the same bounds as a tool's. Those are objects, so any other is put inside one."""

    def __init__(self, schema: JsonObject) -> None:
        spelled = json.dumps(schema, ensure_ascii=False)
        self.instruction = f"Reply with one JSON value that fits this JSON Schema, and nothing else:\n{spelled}"
        self._wrapped = schema.get("type") != "object"
        if self._wrapped:
            inner = {key: value for key, value in schema.items() if key not in ("$defs", "$schema")}
            schema = {"type": "object", "properties": {"answer": inner}, "$defs": schema.get("$defs", {})}
        try:
            if len(spelled) > _MAX_SCHEMA_CHARACTERS:
                raise Problem(0, f"it is over the limit of {_MAX_SCHEMA_CHARACTERS:,} characters", "Shorten it.")
            self._schema = Schema(check_schema(schema, 0))
        except Problem as problem:
            message = f"ctx.complete cannot use the schema: {problem.cause.replace('input_schema', 'it')}"
            raise SaysoError(Code.HANDLER_FAILED, message, problem.fix) from None

    def read(self, text: str) -> Any:
        """The value in an answer, which may stand in a Markdown fence. Raises ValueError unless it fits."""
        try:
            value = json.loads(re.sub(r"\A```\w*|```\Z", "", text.strip()))
            json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error})") from None
        whole = {"answer": value} if self._wrapped else value
        if problem := self._schema.problem(whole):
            raise ValueError(problem)
        return self._schema.typed(whole)["answer"] if self._wrapped else self._schema.typed(whole)


class _Model(Power[int]):
    key, shape, default, rank = "model_tokens", Annotated[int, Field(strict=True, ge=0, le=MAX_TOKENS)], 0, 70
    line = f"model_tokens = {_USUAL}: ctx.complete(prompt) asks your model"
    guide = (
        'ctx.complete(prompt, system="", images=[path_or_bytes], schema=None) has no history or tools, and needs no '
        "key or network. It returns text, or with a JSON Schema a value that fits it. model_tokens is the budget, in "
        f"and out, of one call of your function; a picture takes about 1,500, and an answer at most {LONGEST_ANSWER}. "
        "Up to 8 threads ask at once, and the wait does not count towards timeout_seconds. Not in @every or test_*."
    )
    example = _EXAMPLE
    effects = (Effect.MODEL,)
    # A timer would spend its budget again and again, with nobody looking.
    methods = (Method("complete", _Prompt, _complete, (Phase.TOOL, Phase.HOOK, Phase.GUARD, Phase.COMMAND)),)

    def words(self, declared: int, bound: list[str]) -> Iterable[str]:
        return [f"Send what it has to your model's provider, at your cost: up to {declared:,} tokens in each call"]

    def require(self, declared: int, arguments: Any) -> None:
        if not declared:
            raise undeclared("asking the model", f"model_tokens = {_USUAL}")


POWER = _Model()
