"""The benchmark can drive turnlog, and docs/performance.md matches the saved results. Nothing here is timed."""

import asyncio
from collections import defaultdict
from contextlib import aclosing
from dataclasses import replace

import pytest

from benchmarks import (
    chart,
    environments,
    growth,
    interfaces,
    memory,
    native,
    provenance,
    readme,
    report,
    rules_only,
    targets,
)
from benchmarks.__main__ import PARTS
from benchmarks.drivers import TurnlogServer
from benchmarks.measurements import LATE_TURNS, late_turn_ms, load
from benchmarks.model import Server as ModelServer
from benchmarks.populate import repeat_first_turn, sqlite_location
from benchmarks.workloads import CHAT, TOOLS
from tests.core.models.talk import QUESTION, ask
from turnlog.adapters.models import create_models
from turnlog.app import read_config
from turnlog.core.models.messages import UserChatMessage


async def test_the_driver_gets_correct_answers_from_a_populated_store(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "FOLDER", tmp_path)
    async with TurnlogServer.create() as server:
        await server.start()
        await server.turn(TOOLS, "long")
        server.kill()
        await repeat_first_turn(sqlite_location(server.data), ["long", "long", "other"])
        await server.start()
        await late_turn_ms(server, "long", 3 + LATE_TURNS)
        assert (await load(server, CHAT, clients=2, seconds=0))["turns"] == 2
        await growth.leave_waiting(server, range(2))
        assert len((await server.get("/v1/inputs"))["inputs"]) == 2
        assert len((await server.get("/v1/threads"))["threads"]) == 6


@pytest.mark.parametrize(("provider", "model"), native.MODELS.items())
async def test_the_model_speaks_each_providers_api(provider, model):
    requests = [replace(QUESTION, messages=[UserChatMessage(work.message)]) for work in (CHAT, TOOLS)]
    async with await asyncio.start_server(ModelServer().serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        config = read_config({"model": {"name": f"{provider}:{model}", "provider_url": url}})
        async with aclosing(create_models(config, {f"{provider.upper()}_API_KEY": "key"})) as models:
            chat, tools = [await ask(models.get(models.default), request) for request in requests]
    assert (chat.text, chat.usage.output_tokens) == (CHAT.answer, CHAT.words)
    assert [(call.name, call.arguments) for call in tools.calls] == [("lookup", '{"key": "a"}')]


async def test_the_memory_part_has_a_row_for_each_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "FOLDER", tmp_path)
    assert memory.render(await memory.measure((2, 4))).count("\n") == 3


async def test_each_interface_gives_the_expected_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "FOLDER", tmp_path)
    async with interfaces.InterfaceServer.create() as server:
        await server.start()
        for row in interfaces.ROWS.values():
            # An evaluation starts two more processes, which would double this test's time.
            if row.scenario is not interfaces.evaluation:
                await interfaces.cpu_ms(server, row._replace(repeats=1, rounds=1), max(1, row.size // 20))


async def test_the_provenance_part_measures_each_row_of_its_table():
    assert provenance.render(await provenance.measure(3)).count("\n") == 5


async def test_the_rules_only_part_evaluates_every_call():
    results = await rules_only.measure(40)
    assert (results["arguments"]["calls"], results["history"]["calls"]) == (40, 40)
    assert results["history"]["changed"] > results["arguments"]["changed"]


def test_the_readme_the_page_and_its_chart_are_drawn_from_the_saved_results():
    assert readme.with_figures(readme.PATH.read_text()) == readme.PATH.read_text()
    text = report.PAGE.read_text()
    for part in filter(report.has_results, PARTS):
        results, (_, render) = report.load(part), PARTS[part]
        assert report.with_section(text, part, results, render(results)) == text
        assert part != "peers" or chart.draw(targets.comparisons(results)) == report.CHART.read_text()


def test_each_row_is_compared_with_its_own_best_peer():
    def server(cpu_ms, others):
        return defaultdict(lambda: defaultdict(lambda: others, cpu_ms=cpu_ms))

    figures = {"turnlog": server(10, 10), "direct": server(1, 10), "agno": server(80, 20)}
    figures |= {"langgraph": server(60, 40), "pydantic_dbos": server(90, 30)}
    rows = {
        one.target.label: (one.best_peer, one.share, one.misses_bound)
        for one in targets.comparisons({"figures": figures})
    }
    assert rows["CPU per turn, chat, 32 clients"] == ("langgraph", 1 / 6, True)
    assert rows["CPU per turn, paced"] == ("langgraph", 1 / 6, False)
    assert rows["Idle memory"] == ("agno", 1 / 2, False)
