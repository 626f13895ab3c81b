"""Say what a provider's reason for ending a reply means. Only a reason that is known to mean "finished" does."""

import re
from enum import Enum

from pydantic_ai.messages import ModelResponse

from sayso.providers.model import ModelError
from sayso_approvals.errors import Code

REASONS = "sayso_reasons"
"""The key of a response's details for every reason that a Chat Completions stream gave."""
UPSTREAM = "sayso_upstream"
"""The same for the reasons that a router passed on from the provider behind it."""
EXPLANATION = "sayso_explanation"


class Ending(Enum):
    """How a reply ended, with the words for it. Of several that one stream gives, the first here counts."""

    REFUSED = r".*(refusal|content_filter|safety|recitation|block|prohibited|guardrail|toxic|spii|sensitive).*"
    FULL = r".*context_(window|length).*"
    FAILED = (
        r".*(error|fail|abort|cancel|interrupt|time_?out|malformed|unexpected|overload|insufficient|connect"
        r"|unavailable|rate_limit|quota).*"
    )
    UNKNOWN = r"(?!)"
    CUT_OFF = r"(\w+_)?length|max_\w+|\w+_limit|incomplete|continuation|pause_turn|repetition"
    FINISHED = (
        r"stop(_sequence|_word|ped)?|end(_turn|_of_turn|_?of_?text)?|eos(_token)?|completed?|finish(ed)?|done|normal"
        r"|tool[_-](calls?|use)|function_call"
    )

    @classmethod
    def of(cls, reason: str) -> "Ending":
        """What one reason means, in any provider's spelling."""
        return next((each for each in cls if re.fullmatch(each.value, reason, re.IGNORECASE)), cls.UNKNOWN)


def check_ending(response: ModelResponse) -> Ending | None:
    """FINISHED, CUT_OFF, or None if the provider gave no reason. Any other ending raises ModelError."""
    details = response.provider_details or {}
    given = _reasons(response)
    if not given:
        return None
    ending = next(each for each in Ending if each in given)
    said = details.get("refusal") or details.get(EXPLANATION)
    why = f"({given[ending]})" + (f": {said}" if said else "")
    match ending:
        case Ending.REFUSED:
            hint = "Reword the request, go back to before it with /fork TURN, or switch with /model."
            raise ModelError(Code.MODEL_REJECTED, f"the request was declined {why}", hint)
        case Ending.FULL:
            raise ModelError(Code.MODEL_OVERFLOW, f"the context filled up during the reply {why}", "Run /compact.")
        case Ending.FAILED:
            raise ModelError(Code.MODEL_UNAVAILABLE, f"the reply ended in a failure {why}", "Try again.")
        case Ending.UNKNOWN:
            hint = "It may be incomplete, so it was not used. Try again, or switch with /model."
            raise ModelError(Code.MODEL_REJECTED, f"the reply ended for a reason that sayso does not know {why}", hint)
    return ending


def _reasons(response: ModelResponse) -> dict[Ending, str]:
    details, summed_up = response.provider_details or {}, response.finish_reason
    if details.get("refusal"):
        return {Ending.REFUSED: "refusal"}
    if REASONS in details:
        given = {Ending.of(reason): reason for reason in details[REASONS]}
        upstream = {Ending.of(reason): reason for reason in details[UPSTREAM]}
        if given and any(getattr(part, "content", True) for part in response.parts):
            upstream.pop(Ending.UNKNOWN, None)  # A router knows more providers' words than we do.
        return given | upstream
    if reason := str(details.get("finish_reason") or ""):
        ending = Ending.of(reason)
        return {Ending.of(summed_up) if summed_up and ending is Ending.UNKNOWN else ending: reason}
    # The library reports "stop" for a stream that just ends.
    return {Ending.of(summed_up): summed_up} if summed_up and summed_up != "stop" else {}
