"""The model's tools for background jobs."""

from functools import partial

from sayso.coding.jobs import Jobs
from sayso.values.messages import ToolSpec
from sayso.values.tool import MAX_SHELL_SECONDS, NEWER_TOOLS, SHELL, Action, Tool
from sayso_approvals.record import JsonObject

_ID = {"type": "string", "description": "Such as j1."}
_WAIT = {
    "type": "number",
    "minimum": 0,
    "maximum": MAX_SHELL_SECONDS,
    "description": "Seconds to wait for its end first. Default 0.",
}


def job_tools(jobs: Jobs) -> list[Tool]:
    """They share a lane with `bash`, so that the calls of one reply find the job that an earlier one started."""

    def output(arguments: JsonObject) -> Action:
        return Action(partial(jobs.output, arguments["id"], arguments.get("wait") or 0), lane=SHELL)

    def stop(arguments: JsonObject) -> Action:
        return Action(partial(jobs.stop_for_model, arguments["id"]), lane=SHELL)

    reading = _spec("job_output", "Get what a background job has printed since you last looked.", wait=_WAIT)
    stopping = _spec("job_stop", "End a background job, and get the rest of its output.")
    return [Tool(spec, plan, other_name=NEWER_TOOLS[spec.name]) for spec, plan in ((reading, output), (stopping, stop))]


def _spec(name: str, description: str, **more: JsonObject) -> ToolSpec:
    schema = {"type": "object", "properties": {"id": _ID, **more}, "required": ["id"], "additionalProperties": False}
    return ToolSpec(name=name, description=description, input_schema=schema)
