"""The script that a worker runs: `python -I -S boot.py DESCRIPTOR HOST_PID FOLDER...`.

The folders hold this package and msgpack. They are on the path only until those two are imported, so that an extension
finds nothing else that is installed beside them.
"""

import gc
import sys


def main() -> None:
    """Serve the host."""
    descriptor, host, *folders = sys.argv[1:]
    gc.disable()  # Nothing that the imports make is garbage.
    standard = sys.path[:]
    sys.path += folders
    # msgpack imports datetime, of which Python 3.11 defines all in Python, only to replace it with this.
    sys.modules["datetime"] = __import__("_datetime")

    from sayso_worker.confine import tie_to_parent

    tie_to_parent(int(host))

    from sayso_worker.serve import serve

    sys.path[:] = standard
    del sys.modules["datetime"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "msgpack"]:
        del sys.modules[name]  # An extension that depends on msgpack gets the version that it locked.
    gc.freeze()
    gc.enable()
    serve(int(descriptor))


if __name__ == "__main__":
    main()
