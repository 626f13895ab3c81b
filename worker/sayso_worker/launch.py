"""The script that the host starts, by path, to supervise one program or to change its mounts.

A script is compiled at every start, so the work is in modules. They load under an empty stand-in for this package,
because the authors' API in its `__init__` is of no use here and would slow every command.
"""

import sys

if __name__ == "__main__":
    package = sys.modules["sayso_worker"] = type(sys)("sayso_worker")
    package.__path__ = [__file__.rpartition("/")[0]]

    if sys.argv[1] == "mounts":
        from sayso_worker.mounts import main

        main()
    else:
        from sayso_worker.supervise import main as supervise

        supervise(int(sys.argv[1]))
