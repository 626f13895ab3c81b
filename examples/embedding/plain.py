"""Define, review, approve, run and call an extension from Python. It needs no model, and stores nothing."""

import asyncio

from sayso import SaysoError, Session

SOURCE = '''\
"""Count words."""

from sayso_worker import tool


@tool
def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())


@tool
def peek(path: str) -> str:
    """Read a file, which this extension has no permission to do."""
    with open(path) as file:
        return file.read()
'''


async def main() -> None:
    async with Session(in_memory=True, builtin_tools=False) as session:
        extensions = session.extensions
        target = await extensions.define("words", SOURCE)
        review = extensions.review("words")
        print(f"{target}: {review.purpose} It asks for {len(review.powers)} permissions.")

        await extensions.approve(target)  # This source is our own. Show a model's to a person first.
        await extensions.run("words", target.revision)
        print("count_words:", await extensions.call("count_words", {"text": "on your say-so"}))
        try:
            await extensions.call("peek", {"path": __file__})
        except SaysoError as error:
            print("peek:", error.code)


if __name__ == "__main__":
    asyncio.run(main())
