"""Hold the ledger of a session that was often killed against all that happened outside it."""

from collections import Counter

from proof.campaign.scenario import of
from sayso.ledger.events import TYPES


def check(lines, runs, marks, stored):
    """Hold a ledger at rest against what its runs printed and what its tools did. Return what that covered."""
    parts = (part for line in of(lines, "model/reply") for part in line["message"]["parts"])
    calls = [part for part in parts if part["type"] == "tool_call"]
    direct = [line | {"id": line["tool_call"]} for line in of(lines, "tool/started") if "reply" not in line]
    finished = [line["result"] for line in of(lines, "tool/result")]
    results = {result["id"]: result for result in finished}
    # The person's call of a blocked tool is refused before any checkpoint. Only its result records it.
    refused = {id for id, result in results.items() if result.get("code") == "EXTENSION_BLOCKED"}
    made = [call["id"] for call in calls + direct]
    made += refused.intersection(line["tool_call"] for line in of(lines, "policy/decided")).difference(made)
    assert sorted(result["id"] for result in finished) == sorted(made), "a call has no result, or two"
    started = Counter(line["tool_call"] for line in of(lines, "tool/started"))
    assert max(started.values(), default=1) == 1, "a call started twice"

    marks = [*marks, *stored]
    assert len(marks) == len(set(marks)), "a tool ran twice"
    tokens = {call["arguments"]["token"]: call["id"] for call in direct}
    tokens |= {call["id"]: call["id"] for call in calls if call["name"] in ("mark", "remember", "bash")}
    assert all(tokens.get(token) in started for token in marks), "a tool ran without its checkpoint"
    jobs = _jobs(lines, calls, results, marks)
    _store(finished, stored)
    for token, call in tokens.items():
        assert token in marks or "code" in results[call] or call in jobs, f"{call} succeeded without running"
    for call, result in results.items():
        assert result.get("code") != ("NOT_STARTED" if call in started else "OUTCOME_UNKNOWN"), f"{call} is guessed"

    intents = [line["intent"] for line in of(lines, "extension/intent-scheduled")]
    finals = [line for line in lines if "intent" in line and line["type"] != "extension/intent-scheduled"]
    assert [line["intent"] for line in finals] == intents, "an intent has no final receipt, or two"

    counts = Counter({"tool calls": len(results), "marks": len(marks), "intents": len(intents), "lines": len(lines)})
    counts += Counter({"jobs": len(jobs), "entries in the store": len(stored), "blocked workers": _blocks(lines)})
    counts["acknowledgements"] = sum(_acknowledged(lines, run, results) for run in runs)
    codes = Counter(each.get("code") for each in finished + finals)
    return counts + Counter({code: codes[code] for code in ("NOT_STARTED", "OUTCOME_UNKNOWN", "EXTENSION_INTERRUPTED")})


def _jobs(lines, calls, results, marks):
    """Return the calls that started a job."""
    started, ended = of(lines, "job/started"), of(lines, "job/ended")
    names, by_call = [line["job"] for line in started], {line["tool_call"] for line in started}
    assert names == [f"j{number + 1}" for number in range(len(by_call))], "a job started twice, or shares its name"
    assert sorted(line["job"] for line in ended) == sorted(names), "a job has no end, or two"
    for call in (each["id"] for each in calls if each["arguments"].get("background")):
        assert call in by_call or (call not in marks and "code" in results[call]), f"the job of {call} has no record"
    asked = {line["turn"] for line in of(lines, "model/request")}
    last_briefed = max((line["seq"] for line in of(lines, "turn/started") if line["turn"] in asked), default=0)
    for start in started:
        [end] = (line for line in ended if line["job"] == start["job"])
        assert end.get("status") != 0 or start["tool_call"] in marks, f"{start['job']} succeeded without running"
        told = [line for line in of(lines, "message/briefing") if f'\n- {start["job"]} "' in line["text"]]
        assert len(told) <= 1, f"the model heard twice of {start['job']}"
        assert told or end["heard"] or end["seq"] > last_briefed, f"the model never heard of the end of {start['job']}"
    return by_call


def _store(results, stored):
    """Each call told how many entries it found, so a store that a kill had emptied or wound back would show."""
    for result in (each for each in results if each["name"] == "remember" and "code" not in each):
        assert stored[int(result["text"]) :][:1] == [result["id"]], f"the store has lost what came before {result}"


def _blocks(lines):
    """Return how many workers a block has ended. None of them takes another call, or is blocked twice."""
    launches, blocked = {}, set()
    for line in lines:
        if line["type"] in ("extension/started", "extension/rolled-back") and not line.get("restart"):
            launches[line["extension"]] = line["seq"]
        elif line["type"] == "extension/blocked":
            assert launches[line["extension"]] not in blocked, f"{line} came twice"
            blocked.add(launches[line["extension"]])
        elif line["type"] == "tool/started":
            assert launches.get(line.get("extension")) not in blocked, f"{line} went to a blocked worker"
    return len(blocked)


def _acknowledged(lines, run, results):
    for printed in of(run.printed, "receipt"):
        receipt = printed["receipt"]
        stored = {name: value for name, value in lines[receipt["seq"]].items() if name != "chain"}
        assert TYPES[receipt["type"]](**receipt) == TYPES[stored["type"]](**stored), f"{receipt} was lost"
    for printed in of(run.printed, "tool_call"):
        assert printed["id"] in results, f"{printed} was lost"
    for printed in of(run.printed, "tool_result"):
        stored = results[printed["id"]]
        assert (stored["text"], stored.get("code")) == (printed["text"], printed["code"]), f"{printed} was lost"
    completed = {line["turn"] for line in of(lines, "turn/ended") if "code" not in line}
    done = {line["text"] for line in of(lines, "message/user") if line["turn"] in completed}
    done |= {f"/constraint add rule {line['text']}" for line in of(lines, "constraint/added")}
    for line, result in zip(run.typed, of(run.printed, "result"), strict=False):
        if not line.startswith(("/extension", "/compact")):
            # The server refuses any history in which a call lacks its result, so this also judges the repair.
            assert result["ok"], f"{line} failed: {result}"
            assert line in done, f"{line} was lost"
    return len(of(run.printed, "receipt", "tool_call", "tool_result", "result"))
