"""Kills of the commands that change the list of blocked hashes, and of the one that empties a store."""

from proof.campaign.scenario import Scenario
from sayso.config.blocklist import own_list, read_list
from sayso.disk.home import Home
from sayso.disk.stores import Stores


class Housekeeping(Scenario):
    """Each is killed, must have harmed nothing else, and must succeed when it is given again."""

    def run(self, kills):
        home = Home.locate(self.home)
        self._list, self._stores = own_list(home), Stores(home, self.workspace)
        self.sayso("extension", "block", self.random.randbytes(32).hex())
        while self.landed.total() < kills:
            self.random.choice([self._block, self._block, self._clear])()

    def _killed(self, steps, *arguments):
        self.aim(steps)
        killed = self.start("extension", *arguments).end()
        self.landed[f"in sayso extension {arguments[0]}"] += killed
        return killed

    def _block(self):
        before = read_list(self._list)
        hash = self.random.choice([self.random.randbytes(32).hex(), self.random.choice([*before][1:] or ["0" * 64])])
        verb = "unblock" if hash in before else "block"
        killed, after = self._killed(6, verb, hash), read_list(self._list)
        assert {*after.items()} ^ {*before.items()} <= {(hash, (before | after).get(hash))}, "another block changed"
        if killed and after == before:
            self.sayso("extension", verb, hash)
        assert (hash in read_list(self._list)) == (verb == "block")
        self.seen["lists that kept every other block"] += 1

    def _clear(self):
        for store in map(self._stores.folder, ("cleared", "other")):
            for name in ("a", "b", "c/d"):
                (store / name).parent.mkdir(parents=True, exist_ok=True)
                (store / name).write_text(store.name)
        if self._killed(10, "store", "cleared", "--clear"):
            assert not self.start("extension", "store", "cleared", "--clear").end()
        left = [path.read_text() for path in store.parent.rglob("*") if path.is_file()]
        assert left == ["other"] * 3, "what was cleared is still on the disk, or another store has suffered"
        self.seen["stores that were emptied, and no other"] += 1
