"""`/jobs`: what the person can see of background jobs, and do about them."""

from sayso.session.grammar import Outcome
from sayso.session.session import Session
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert


async def jobs(session: Session, *words: str) -> Outcome:
    """List them, show the last lines of one, or stop one."""
    match words:
        case ():
            listing = session._jobs.listing()
            rows = [f"{job['id']}  {job['ending'] or 'Running.'}  {job['command']}" for job in listing]
            shown = "\n".join(inert(" ".join(row.splitlines())[:200]) for row in rows)
            return Outcome(shown or "There are no jobs.", listing)
        case ("stop", id):
            await session._jobs.stop(id)
            return Outcome(f"The job {id} has ended.")
        case (id,) if id != "stop":
            return Outcome(inert(session._jobs.latest(id)) or f"The job {id} has printed nothing.")
    raise SaysoError(Code.USAGE, "wrong arguments for /jobs", "Write: /jobs, /jobs ID or /jobs stop ID")
