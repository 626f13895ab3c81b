"""What a session's extensions should do, with no ledger, worker or receipt. A step returns whether it succeeds."""

from dataclasses import dataclass, field

BROKEN = 3
"""The version of each extension that fails as it starts."""


@dataclass
class Reference:
    versions: dict = field(default_factory=dict)
    """The version of the source of each (extension, revision)."""
    status: dict = field(default_factory=dict)
    running: dict = field(default_factory=dict)
    suspended: dict = field(default_factory=dict)
    taken: dict = field(default_factory=dict)
    """The highest revision number of each extension."""
    defined: dict = field(default_factory=dict)
    """The same, without those that a crash took before they were defined."""
    refused: set = field(default_factory=set)

    def view(self):
        return self.versions, self.status, self.running, self.suspended

    def define(self, name, version):
        if (name, version) not in {(each, known) for (each, _), known in self.versions.items()}:
            self.taken[name] = self.defined[name] = self.taken.get(name, 0) + 1
            self.versions[name, f"r{self.taken[name]}"] = version
            self.status[name, f"r{self.taken[name]}"] = "pending"
        return True

    update = define

    def approve(self, name, revision):
        if (name, revision) not in self.status:
            return False
        self.status[name, revision] = "approved"
        self.refused.discard((name, self.versions[name, revision]))
        return True

    def reject(self, name, revision):
        return self._refuse(name, revision, "pending", "rejected")

    def revoke(self, name, revision):
        if revision in (self.running.get(name), self.suspended.get(name)):
            self.stop(name)
        return self._refuse(name, revision, "approved", "revoked")

    def _refuse(self, name, revision, before, after):
        if self.status.get((name, revision)) != before:
            return False
        self.status[name, revision] = after
        self.refused.add((name, self.versions[name, revision]))
        return True

    def run(self, name, revision):
        if self.status.get((name, revision)) != "approved" or self.versions[name, revision] == BROKEN:
            return False
        self.stop(name)
        self.running[name] = revision
        return True

    rollback = run

    def stop(self, name):
        return bool(self.running.pop(name, None) or self.suspended.pop(name, None))

    def remove(self, name):
        self.stop(name)
        doomed = [key for key in self.status if key[0] == name]
        for key in doomed:
            del self.status[key], self.versions[key]
        return bool(doomed)

    def restore(self):
        self.running, self.suspended = self.running | self.suspended, {}
        return True

    def resume(self):
        self.running, self.suspended = {}, self.running | self.suspended

    def fork(self):
        self.running, self.suspended, self.taken = {}, {}, dict(self.defined)
        self.refused &= {(name, version) for (name, _), version in self.versions.items()}
        for (name, revision), version in self.versions.items():
            self.status[name, revision] = "rejected" if (name, version) in self.refused else "pending"
