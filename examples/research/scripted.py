"""A scripted model that acts as planner, step and checker. It makes the same plan for every question."""

import json
import re
from itertools import takewhile
from typing import Any

from turnlog.testing import Reply, call

NAME = "research (scripted)"
HINT = "I am a **scripted** model, and make this plan whatever you ask."

FIND = "List the services that use the library in the open advisory."
STEPS = [
    {"id": "find", "goal": FIND},
    {
        "id": "judge",
        "goal": "Does {item} call the function that the advisory names?",
        "map_over": "find",
        "map_reason": "Each service has its own source to read.",
        "success_criteria": "The verdict rests on the service's source, or says that this is missing.",
    },
]


def reply_to(request: dict[str, Any]) -> Reply:
    messages = request["messages"]
    task = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    latest = [message["content"] for message in takewhile(lambda m: m["role"] == "tool", reversed(messages))][::-1]
    if not request.get("tools"):
        return _check(json.loads(task))
    if not any(tool["function"]["name"] == "plan" for tool in request["tools"]):  # a step cannot plan
        service = re.match(r"Does (\S+) call", task)
        return _judge(service[1], latest, is_retry="was rejected" in task) if service else _find(latest)
    return _answer(json.loads(latest[0])) if latest else {"calls": [call("plan", steps=STEPS)]}


def _find(results: list[str]) -> Reply:
    if not results:
        return {"calls": [call("read_file", path="advisory.txt"), call("search", text="Uses: libcrate")]}
    services = [hit["path"].partition("/")[0] for hit in json.loads(results[1])]
    return {"text": f"The advisory is about unpack_all in libcrate, which these use: {json.dumps(services)}"}


def _judge(service: str, results: list[str], *, is_retry: bool) -> Reply:
    if is_retry:
        return {"text": f"{service}: cannot be determined. Its source is not in the corpus."}
    if not results:
        return {"calls": [call("search", text="unpack_all", folder=service), call("list_files", folder=service)]}
    if hits := json.loads(results[0]):
        return {"text": f"{service}: exposed. `{hits[0]['path']}` calls `unpack_all`."}
    # It says this even where it saw no source, which is what the check is for.
    return {"text": f"{service}: not exposed. None of its files calls `unpack_all`."}


def _check(case: dict[str, Any]) -> Reply:
    paths = json.loads(case["calls"][-1]["result"])
    if "cannot be determined" in case["answer"] or any(not path.endswith("manifest.txt") for path in paths):
        return {"text": json.dumps({"passed": True})}
    return {"text": json.dumps({"passed": False, "reason": "Only a manifest was searched, and that is no source."})}


def _answer(report: dict[str, Any]) -> Reply:
    verdicts = [f"- {step['answer']}" for step in report["steps"] if step["id"] != "find"]
    return {"text": "\n".join([*verdicts, "", HINT])}
