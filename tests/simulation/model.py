"""A model that follows the seed. It stands in for the adapter, so prices, queues and retries are the real ones."""

import asyncio
import json

from tests.simulation.loop import PROCESS
from tests.simulation.mix import HANDING_ON
from tests.simulation.world import MESSAGE, RUNNER, SECRET, Request
from turnlog.core.models import errors
from turnlog.core.models.messages import AssistantChatMessage, ModelReply, ProposedCall, UserChatMessage
from turnlog.core.models.pricing import ReportedUsage
from turnlog.core.plans import verification
from turnlog.core.runner import summaries

MOST_ROUNDS = 3
STALL_S = 2


class Model:
    def __init__(self, choice, endpoint, pricing):
        self._world, self._pricing = PROCESS.get().world, pricing

    async def complete(self, request, draft):
        world, chance = self._world, self._world.chance
        sent = _all_text(request)
        thread_key, token = RUNNER.get()
        # A process that froze before a request cannot know what happened meanwhile.
        if token == world.newest_tokens[thread_key]:
            world.requests.append(Request(thread_key, len(world.tape), set(SECRET.findall(sent))))
        await world.pause(world.mix.reply_s)
        if world.suffers("model_fails"):
            raise errors.AttemptFailed(errors.SERVER_ERROR, refused=True)
        if world.suffers("model_refuses"):
            raise errors.AttemptFailed(errors.BAD_KEY, refused=True)
        if world.suffers("model_stalls"):
            draft.add_text("Let me")
            await asyncio.sleep(STALL_S)
            raise errors.AttemptFailed(errors.STALLED)
        if request.instructions.startswith(summaries.INSTRUCTIONS.partition("{")[0]):
            calls, text = (), " ".join(["Summary:", *dict.fromkeys(MESSAGE.findall(sent) + SECRET.findall(sent))])
        else:
            calls = self._calls(request)
            text = "" if calls else self._answer(request)
        draft.add_text(text)
        written = min(request.max_output_tokens, chance.choice((100, 1000, 1000)))
        read = (len(sent) + sum(len(repr(tool)) for tool in request.tools)) // 4 if world.mix.compacts else 10
        usage = await self._pricing.usage(ReportedUsage(input_tokens=read, output_tokens=written))
        return ModelReply(text=text, calls=calls, usage=usage)

    def _answer(self, request):
        world = self._world
        if request.instructions.startswith(verification.INSTRUCTIONS):
            return json.dumps({"passed": world.chance.random() < 0.6, "reason": "Look again."})
        text = f'Answer {world.new_secret()}: ["x", "y"]'
        said = " ".join(message.text for message in request.messages if isinstance(message, UserChatMessage))
        world.answers[text] = set(MESSAGE.findall(said))
        return text

    def _calls(self, request):
        chance, mix, rounds = self._world.chance, self._world.mix, 0
        for message in reversed(request.messages):
            if isinstance(message, UserChatMessage):
                break
            rounds += isinstance(message, AssistantChatMessage)
        # The server's notes come first, and a regenerate joins several messages, so the subject is in the last part.
        is_step = message.text.startswith("Help with")
        subject = MESSAGE.search(message.text) if is_step else MESSAGE.match(message.text.rpartition("\n")[2])
        will = 0.85 * (1 - rounds / MOST_ROUNDS) ** (3 if is_step else 1.5)
        if not subject or request.forbids_calls or chance.random() >= will:
            return ()
        offered = {tool.name for tool in request.tools}.intersection(mix.tools)
        # Asked for the same thing again, as by a regenerate, it mostly does the same.
        done = [one for one in self._world.effects if one.target[:-1] == subject[0]]
        if done and not (rounds or is_step) and chance.random() < 0.7:
            return (ProposedCall("same", done[0].tool, json.dumps({"target": done[0].target})),)
        # Work that is handed on multiplies, so only a turn's first reply does that.
        handing_on = [name for name in HANDING_ON if name in offered and not rounds]
        plain = [name for name in (*mix.tools, mix.favourite) if name in offered and name not in HANDING_ON]
        picked = [chance.choice(handing_on)] if handing_on and chance.random() < (0.2 if is_step else 0.6) else []
        if plain and (not picked or chance.random() < 0.2):
            picked += chance.choices(plain, k=chance.choice((1, 1, 2) if is_step else (1, 1, 2, 2, 3)))
            chance.shuffle(picked)
        return tuple(ProposedCall("same", name, json.dumps(self._arguments(name, subject[0]))) for name in picked)

    def _arguments(self, tool, subject):
        chance = self._world.chance
        secret = f" {self._world.new_secret()}" if chance.random() < 0.15 else ""
        goal = f"Help with {subject}{secret}"
        if tool == "delegate":
            return {"task": goal}
        if tool != "plan":
            # Calls are often repeated, in one turn and across its steps. Those that a rule counts differ, and so race.
            return {"target": subject + chance.choice("abcdef" if tool == "text" else "aaab") + secret}
        steps = []
        for number in range(chance.choice((1, 2, 2, 2, 3, 5))):
            needs = [step["id"] for step in steps if chance.random() < 0.4]
            steps.append({"id": f"s{number}", "goal": f"{goal}, part {number}", "depends_on": needs})
            if needs and chance.random() < 0.25:
                steps[-1] |= {"map_over": needs[0], "map_reason": "Each differs."}
            if chance.random() < 0.1:
                steps[-1]["success_criteria"] = "It is right."
        return {"steps": steps}


def _all_text(request):
    calls = (
        call for message in request.messages if isinstance(message, AssistantChatMessage) for call in message.calls
    )
    texts = (message.text for message in request.messages)
    return "\n".join([request.instructions, *texts, *(str(call.arguments) for call in calls)])
