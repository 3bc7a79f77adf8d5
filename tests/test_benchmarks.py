"""The benchmark still drives turnlog, and its page is that of its saved results. Nothing here is timed."""

from collections import defaultdict

from benchmarks import chart, environments, growth, page, targets
from benchmarks.__main__ import PARTS
from benchmarks.contenders import Turnlog
from benchmarks.filling import repeat_first_turn, sqlite_in
from benchmarks.measures import LATE_TURNS, late_turn_ms, load
from benchmarks.workloads import CHAT, TOOLS


async def test_the_driver_gets_right_answers_from_a_store_that_it_filled(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "FOLDER", tmp_path)
    async with Turnlog.fresh() as server:
        await server.start()
        await server.turn(TOOLS, "long")
        server.kill()
        await repeat_first_turn(sqlite_in(server.data), ["long", "long", "other"])
        await server.start()
        await late_turn_ms(server, "long", 3 + LATE_TURNS)
        assert (await load(server, CHAT, clients=2, seconds=0))["turns"] == 2
        await growth.leave_waiting(server, range(2))
        assert len((await server.get("/v1/inputs"))["inputs"]) == 2
        assert len((await server.get("/v1/threads"))["threads"]) == 6


def test_the_page_and_its_chart_are_drawn_from_the_saved_results():
    text = page.PAGE.read_text()
    for part in filter(page.has_results, PARTS):
        results, (_, render) = page.load(part), PARTS[part]
        assert page.with_section(text, part, results, render(results)) == text
        assert part != "peers" or chart.draw(targets.standings(results)) == page.CHART.read_text()


def test_a_share_is_of_the_best_peer_in_its_own_row():
    def server(cpu_ms, others):
        return defaultdict(lambda: defaultdict(lambda: others, cpu_ms=cpu_ms))

    figures = {"turnlog": server(10, 10), "direct": server(1, 10), "agno": server(80, 20)}
    figures |= {"langgraph": server(60, 40), "pydantic_dbos": server(90, 30)}
    rows = {
        one.target.label: (one.best_peer, one.share, one.is_over) for one in targets.standings({"figures": figures})
    }
    assert rows["CPU per turn, chat, 32 clients"] == ("langgraph", 1 / 6, True)
    assert rows["CPU per turn, paced"] == ("langgraph", 1 / 6, False)
    assert rows["Idle memory"] == ("agno", 1 / 2, False)
