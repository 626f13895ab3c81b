"""From source to a running worker: define, review, approve, launch. `core.py` lists the steps in order."""
