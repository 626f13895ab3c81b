"""/context: what was loaded into the model's context, and what takes up its window."""

from collections import Counter
from collections.abc import Sequence

from sayso.coding.instructions import Loaded
from sayso.session.grammar import Outcome
from sayso.session.session import Session
from sayso.values.messages import Reply, ToolResult, estimate
from sayso_approvals.visible import inert

_PROMPTS = {"system-prompt": "System prompt", "coding-tools": "Limits of this workspace"}


async def context(session: Session) -> Outcome:
    """The figures are guesses, and are for the next request."""
    components = {each.name: each for each in session._components.parts}
    loaded = session._instructions.load() if components.pop("instructions", None) else Loaded({}, [], "", [])
    sizes = Counter[str]()
    for name, component in components.items():
        sizes[_PROMPTS.get(name, f"Prompts of {name}")] += estimate(component.prompt())
    for path, section in loaded.sections.items():
        sizes[str(path)] += estimate(section)
    sizes["List of skills"] += estimate(loaded.skills_section)
    sizes["Constraints"] += sum(map(estimate, session.constraints.values()))
    sizes[f"Descriptions of {len(session.tools)} tools"] += estimate(
        "".join(each.model_dump_json() for each in session.tools)
    )
    summary = session._journal.state.conversation.summary
    for message in session.messages:
        if isinstance(message, ToolResult):
            what = f"Results of {message.name}"
        else:
            what = (
                "Replies"
                if isinstance(message, Reply)
                else "Summary"
                if message is summary
                else "Messages to the model"
            )
        sizes[what] += estimate(message)
    sizes["More, by the provider's count"] = session.context_used - sizes.total()
    sizes = +sizes

    window = session.model.context_window if session.model else None
    data = {
        "instructions": [str(path) for path in loaded.sections],
        "skills": [{"name": each.name, "path": str(each.path), "for_model": each.for_model} for each in loaded.skills],
        "warnings": loaded.warnings,
        "tokens": dict(sizes),
        "window": window,
    }
    skills = [f"{each.name}: {each.path}" + " (only when you type it)" * (not each.for_model) for each in loaded.skills]
    share = f" of {window:,} tokens ({sizes.total() / window:.0%})" if window else " tokens"
    lines = [
        *_listed("Instructions", [str(path) for path in loaded.sections]),
        *_listed("Skills", skills),
        *(_listed("Warnings", loaded.warnings) if loaded.warnings else ()),
        *_listed(f"About {sizes.total():,}{share}", [f"{size:>9,}  {what}" for what, size in sizes.most_common()]),
    ]
    return Outcome(inert("\n".join(lines)), data)


def _listed(heading: str, items: Sequence[str]) -> list[str]:
    return [f"{heading}:", *(f"  {item}" for item in items)] if items else [f"{heading}: none"]
