# /// script
# [tool.sayso]
# read = ["sources"]
# write = ["memory/"]
# ///
"""Read an archive one source at a time, and keep notes that outlast the session."""

from pathlib import Path
from typing import Any

from sayso_worker import Context, command, hook, prompt, tool

prompt("archivist", "You help to read an archive. Cite source and page for each claim, and use remember for findings.")

SOURCES, MEMORY = Path("sources"), Path("memory")
selected: str | None = None  # The command, the tools and the hook run in one worker, so they share this.


def pages() -> list[Path]:
    if selected is None:
        raise LookupError("no source is selected. Ask the person to type /select-source")
    # Shorter names first, so that page-2 comes before page-10.
    return sorted((SOURCES / selected).glob("[!.]*.txt"), key=lambda path: (len(path.name), path.name))


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


@command("select-source")
def select_source(args: str, ctx: Context) -> str:
    """Choose the source to read: by name, or from a list."""
    global selected
    names = sorted(path.name for path in SOURCES.iterdir() if path.is_dir())
    choice = args.strip() or ctx.select("Which source?", names)
    if choice not in names:
        return f"The selection is unchanged. The sources are: {', '.join(names)}."
    selected = choice
    return f"Selected {selected}, with {len(pages())} pages."


@tool
def read_page(number: int) -> str:
    """Read one page of the selected source, counting from 1."""
    found = pages()
    if not 1 <= number <= len(found):
        raise IndexError(f"{selected} has pages 1 to {len(found)}")
    return text_of(found[number - 1])


@tool
def search_pages(text: str) -> list[dict[str, object]]:
    """Find the lines of the selected source that hold some text, in any case."""
    return [
        {"page": number, "line": line}
        for number, path in enumerate(pages(), 1)
        for line in text_of(path).splitlines()
        if text.casefold() in line.casefold()
    ]


@tool
def remember(note: str) -> str:
    """Keep a one-line note about the selected source, or about the archive if none is selected."""
    path = MEMORY / f"{selected or 'archive'}.md"
    with path.open("a") as file:
        file.write(f"- {' '.join(note.split())}\n")
    return f"Added to {path}."


@hook("turn_start")
def recall(event: dict[str, Any]) -> str:
    """Tell the model what is selected, and what is remembered about the archive and about that source."""
    state = f"The selected source is {selected}, with {len(pages())} pages." if selected else "No source is selected."
    files = [MEMORY / f"{name}.md" for name in ("archive", selected) if name]
    return "\n\n".join([state, *(f"From {path}:\n{text_of(path)}" for path in files if path.exists())])
