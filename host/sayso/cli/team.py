"""`sayso extension sign`, `block` and `unblock`."""

import sys
from pathlib import Path

import click

from sayso.cli import context
from sayso.cli.arguments import PATH
from sayso.cli.output import say
from sayso.cli.reporting import json_option, report
from sayso.cli.review_text import review_text
from sayso.session import blocking


@click.argument("file", type=PATH)
@click.option(
    "--key", metavar="SSH_KEY", type=PATH, required=True, help="A private key, or the .pub of one in ssh-agent."
)
@json_option
def sign(file: Path, key: Path, as_json: bool) -> None:
    """Show a file's review, and sign its id, hash and packages. None of it runs.

    This writes FILE.sig, or adds to it, and FILE.lock if there are dependencies. At a terminal it asks first.
    """
    from sayso.session.signing import prepare

    unsigned = context.run(prepare(context.settings(), file, key := key.expanduser()))
    target, closing = unsigned.review.target, "Wherever your key is trusted, this will start with no further review."
    if unsigned.needs_review:
        closing = "Signatures will not start this, for the reason above. Each session will ask for its own review."
    say(review_text(unsigned.review, closing=closing), err=as_json)
    if sys.stdin.isatty():
        click.confirm("Sign exactly this?", abort=True, err=True)
    signed = unsigned.sign(key)
    lines = [f"Signed {target.extension} with the key {signed.key}. Signatures: {signed.others + 1}."]
    lines += [f"Signatures that were of something else, and are dropped: {signed.dropped}."] * bool(signed.dropped)
    lines += [f"Commit these with it: {', '.join(path.name for path in signed.files)}"]
    data = {"extension": target.extension, "hash": target.hash, "lock": unsigned.review.lock, "key": signed.key}
    report(as_json, "\n".join(lines), data | {"files": [*map(str, signed.files)]})


@click.argument("hash")
@click.argument("why", nargs=-1, metavar="[WHY]")
@json_option
def block(hash: str, why: tuple[str, ...], as_json: bool) -> None:
    """End the code with this hash in every live session, and let nothing start it."""
    hash = blocking.block(context.settings().home, hash, " ".join(why))
    lines = [
        f"Blocked {hash}. Live sessions end it within a second, and no approval, pin or signature starts it.",
        f"To see where it ran: sayso audit --all --hash {hash}",
    ]
    report(as_json, "\n".join(lines), {"hash": hash})


@click.argument("hash")
@json_option
def unblock(hash: str, as_json: bool) -> None:
    """Lift your block of a hash."""
    hash = blocking.unblock(context.settings(), hash)
    report(as_json, f"Unblocked {hash}. Its approvals count again. What was ended stays stopped.", {"hash": hash})
