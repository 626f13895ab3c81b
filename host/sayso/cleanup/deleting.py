"""Delete a session for good. Only the person's own command leads here."""

import fcntl

from sayso.cleanup.cache import Cache
from sayso.disk.home import Home
from sayso.disk.scratch import remove_tree, sweep
from sayso.history.database import Database
from sayso.ledger.store import Store
from sayso_approvals.errors import Code, SaysoError


def delete_session(home: Home, session: str) -> None:
    """Delete a closed session's ledger, with its seal, output and snapshots, and the index that holds its text."""
    store = Store(home)
    ledger = store.path(session)
    try:
        with store.reader(session) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Nobody can resume it meanwhile.
            Cache(home).forget(session)
            remove_tree(home.inbox / session)
            sweep(home.scratch, lambda owner: owner == session)
            ledger.unlink()  # Up to here, a second attempt can finish the work.
        (home.seals / session).unlink(missing_ok=True)
        Database(home.index).discard()  # Deleted rows would stay in its file. The next search builds it again.
    except BlockingIOError:
        raise SaysoError(Code.SESSION_LOCKED, f"session {session} is open", "Close it first.") from None
    except OSError as error:
        message = f"session {session} cannot be deleted: {error}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Mend that, and try again.") from None
