"""Turn the library's response into a Reply that is safe to store and to send back."""

import json
from contextlib import suppress

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart

from sayso.providers import valid
from sayso.providers.endings import Ending, check_ending
from sayso.providers.model import ModelError
from sayso.providers.unstreamed import RAN_OUT
from sayso.values.messages import Reply, Text, Thinking, ToolCall, Usage
from sayso_approvals.errors import Code
from sayso_approvals.record import JsonObject

NATIVE_FIELDS = ("id", "signature", "provider_name", "provider_details")
"""The fields of the library's parts that a provider needs back. `native` holds them under the same names."""
OWN_ID = "call_id"
"""The key of `native` for the id that a model gave its call, where the usual rules would send it another."""
_MADE_UP = "pyd_ai_"  # How the library begins the id of a call that came without one.


def read_reply(response: ModelResponse, origin: str, *, priced: bool, id_length: int | None) -> Reply:
    """The reply in a finished stream. `origin` names the one model that its native data may go back to."""
    details = response.provider_details or {}
    ending = check_ending(response)
    truncated, finished = ending is Ending.CUT_OFF, ending is not None
    if response.state != "complete" and not finished:
        raise _cut_short()

    parts: list[Text | Thinking | ToolCall] = []
    ids: set[str] = set()
    for part in response.parts:
        if isinstance(part, TextPart) and part.content:
            parts.append(Text(text=valid.text(part.content), native=_native(part)))
        elif isinstance(part, ThinkingPart):
            parts.append(Thinking(text=valid.text(part.content), native=_native(part)))
        elif isinstance(part, ToolCallPart):
            # A last call with no arguments yet may have been cut before them. Usage comes only at a stream's end.
            may_be_cut = part is response.parts[-1] and (truncated or not (finished or response.usage.output_tokens))
            own_id = valid.text(str(part.tool_call_id))
            call_id = valid.call_id(own_id, ids, len(ids))
            ids.add(call_id)
            call = _call(part, call_id, may_be_cut=may_be_cut, finished=finished, truncated=truncated)
            if (own_id != call_id or id_length not in (None, len(own_id))) and not own_id.startswith(_MADE_UP):
                call = call.model_copy(update={"native": (call.native or {}) | {OWN_ID: own_id}})
            parts.append(call)
    # Some servers give no reason. Then whole calls, a count of tokens or [DONE] show that nothing is missing.
    if not (finished or ids or response.usage.output_tokens or (parts and RAN_OUT not in details)):
        raise _cut_short()

    # With this note the library keeps dropping thinking that Anthropic has called stale, and saves a failed request.
    kept = _plain({"input_transformations": details.get("input_transformations")})
    needed = kept or any(part.native for part in parts)
    native = _plain({"origin": origin, "details": kept}) if needed else None
    return Reply(parts=tuple(parts), usage=_usage(response, priced), truncated=truncated, native=native)


def _call(part: ToolCallPart, call_id: str, *, may_be_cut: bool, finished: bool, truncated: bool) -> ToolCall:
    name = valid.tool_name(part.tool_name)
    arguments: JsonObject = {}
    problem = None
    try:
        arguments = _arguments(part.args, may_be_cut)
    except json.JSONDecodeError as error:
        if not finished:
            raise _cut_short() from None
        problem = (
            "The token limit cut off the arguments. Do the work in smaller calls."
            if truncated
            else f"The arguments are not valid JSON: {error}."
        )
    except RecursionError:
        problem = f"The arguments cannot be used: the nesting is deeper than {valid.MAX_DEPTH} levels."
    except ValueError as error:
        problem = f"The arguments cannot be used: {error}."
    if name != part.tool_name:
        # The stored name may be that of a real tool. The problem keeps that tool from running.
        arguments, problem = {}, f"There is no tool named {part.tool_name[:100]!a}."
    return ToolCall(id=call_id, name=name, arguments=arguments, problem=problem, native=_native(part))


def _arguments(given: str | JsonObject | None, may_be_cut: bool) -> JsonObject:
    value: object = given
    if not isinstance(given, dict):
        source = (given or "").strip()
        value = json.loads(valid.text(source)) if source or may_be_cut else None
    if value is None:  # Servers say "no arguments" with nothing, or with null.
        return {}
    if not isinstance(value, dict):
        raise ValueError("they must be a JSON object")
    arguments: JsonObject = valid.json_value(value)
    return arguments


def _native(part: TextPart | ThinkingPart | ToolCallPart) -> JsonObject | None:
    native = _plain({name: getattr(part, name, None) for name in NATIVE_FIELDS})
    return native if native and set(native) != {"provider_name"} else None


def _plain(fields: dict[str, object]) -> JsonObject | None:
    """The fields that are set and are JSON."""
    plain: JsonObject = {}
    for name, value in fields.items():
        if value:
            with suppress(ValueError):
                plain[name] = valid.json_value(value)
    return plain or None


def _usage(response: ModelResponse, priced: bool) -> Usage:
    usage = response.usage
    billed = (response.provider_details or {}).get("cost")
    cost = float(billed) if isinstance(billed, int | float) and 0 <= billed < 1e9 else None
    if cost is None and priced:
        with suppress(LookupError, ValueError):  # The model has no known price, or the usage was not reported.
            cost = float(response.cost().total_price)
    return Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cost=cost,
    )


def _cut_short() -> ModelError:
    return ModelError(Code.MODEL_UNAVAILABLE, "the reply broke off before its end", "Try again.")
