"""Give a pydantic-ai agent the power to write its own tools. The loop is pydantic-ai's; sayso only hosts extensions.

python with_pydantic_ai.py                                # A scripted stand-in for a model. No key is needed.
python with_pydantic_ai.py anthropic:claude-sonnet-4-6 "Write a tool that counts vowels, and try it on 'sequoia'."
"""

import asyncio
import sys
from typing import Any

from pydantic_ai import Agent, FunctionToolset, Tool
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from sayso import Session, Target, ToolSpec, Turn

TASK = "Write a tool that counts words, and use it on: nothing runs without your say-so"


async def converse(agent: Agent[None, str], session: Session, prompt: str) -> None:
    """One run of the agent is one turn of the session. After a turn that asks for a tool, the person decides."""
    history: list[ModelMessage] = []
    while True:
        async with session.turn(prompt) as turn:
            result = await agent.run(
                f"{turn.briefing}\n\n{prompt}".strip(),
                instructions=turn.instructions,
                toolsets=[FunctionToolset([bridge(turn, spec) for spec in turn.tools])],
                message_history=history,
            )
        print(result.output)
        if not [target for target in turn.waiting if await decide(session, target)]:
            return
        history, prompt = result.all_messages(), "Go on with the task."


def bridge(turn: Turn, spec: ToolSpec) -> Tool[None]:
    """One of sayso's tools as one of pydantic-ai's. A failure is text too, so that the model can correct itself."""

    async def call(**arguments: Any) -> str:
        return (await turn.call(spec.name, arguments)).text

    return Tool.from_schema(call, spec.name, spec.description, spec.input_schema, sequential=True)


async def decide(session: Session, target: Target) -> bool:
    """Show a revision to the person, and start it if they agree."""
    review = session.extensions.review(target.extension, target.revision)
    if review.unresolved:
        review = await session.extensions.resolve(target.extension, target.revision)
    print(f"\n{target}, hash {target.hash}")
    print("It may:", "; ".join(power.text for power in review.powers) or "use the standard library, and no more")
    for warning in review.warnings:
        print("Take care:", warning)
    print("".join(f"  | {line}\n" for line in review.source.splitlines()))
    print("Type 'approve' to run it: ", end="", flush=True)
    if (await asyncio.to_thread(sys.stdin.readline)).strip() != "approve":
        await session.extensions.reject(target.extension, target.revision)
        print("Rejected.")
        return False
    await session.extensions.approve(target)
    await session.extensions.run(target.extension, target.revision)
    return True


WORDS = '''\
"""Count words."""

from sayso_worker import tool


@tool
def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())
'''


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Play a model that does TASK: it defines the tool if it lacks it, and otherwise calls it."""
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        counted = last.tool_name == "count_words"
        return ModelResponse([TextPart(f"That is {last.content} words." if counted else "Please review my tool.")])
    if any(tool.name == "count_words" for tool in info.function_tools):
        return ModelResponse([ToolCallPart("count_words", {"text": TASK.partition(": ")[2]})])
    return ModelResponse([ToolCallPart("extension_define", {"id": "words", "source": WORDS})])


async def main(model: str | None = None, prompt: str = TASK) -> None:
    agent = Agent(model or FunctionModel(scripted))
    system_prompt = "You are a helpful assistant. When you lack a tool, write it with extension_define."
    async with Session(in_memory=True, builtin_tools=False, system_prompt=system_prompt) as session:
        await converse(agent, session, prompt)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:3]))
