"""Draws turnlog's costs as shares of the best peer's, in an SVG that follows the light or dark color scheme."""

from html import escape

from benchmarks.tables import figure
from benchmarks.targets import Comparison, share_text

WIDTH, MARGIN, TOP, ROW, BAR = 860, 20, 84, 29, 16
LEFT, TRACK = 256, 370
# A bar that is longer than the peer's is cut off here. Its label gives the real value.
MAX_SHARE = 1.04
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --peer: #dfe3e8; --ours: #1f6feb; --over: #cf4b22 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9198a1; --peer: #2d343d; --ours: #4493f8; --over: #f0883e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }
.title { font-size: 16px } .title, .share { font-weight: 600 } .faint { fill: var(--faint) }
.share, .label { text-anchor: end }
.paper { fill: var(--paper) } .peer { fill: var(--peer) } .ours { fill: var(--ours) } .over { fill: var(--over) }
.bound { fill: var(--ink) }
"""
TITLE = "turnlog's cost as a share of the best peer's. Shorter is better"


def draw(comparisons: list[Comparison]) -> str:
    height = TOP + ROW * len(comparisons)
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">',
        f"<title>{TITLE}</title><style>{STYLE}</style>",
        '<rect class="paper" width="100%" height="100%"/>',
        _text("title", MARGIN, 24, TITLE),
        *_legend(TOP - ROW - 2, any(comparison.misses_bound for comparison in comparisons)),
        *(shape for number, comparison in enumerate(comparisons) for shape in _row(comparison, TOP + ROW * number)),
        "</svg>\n",
    ]
    return "\n".join(shapes)


def _legend(y: float, any_over: bool) -> list[str]:
    return [
        _box("ours", LEFT, y, 12, 12) + _text("faint", LEFT + 18, y, "turnlog"),
        _box("peer", LEFT + 90, y, 12, 12) + _text("faint", LEFT + 108, y, "the best peer in that row"),
        _box("bound", LEFT + 290, y, 2, 14) + _text("faint", LEFT + 298, y, "our bound"),
        *([_box("over", LEFT + 385, y, 12, 12) + _text("faint", LEFT + 403, y, "over it")] if any_over else []),
    ]


def _row(comparison: Comparison, y: float) -> list[str]:
    target = comparison.target
    against = f"{figure(comparison.ours)} of {figure(comparison.best)} {target.unit}"
    return [
        _text("label", LEFT - 12, y, target.label),
        _box("peer", LEFT, y, TRACK, BAR),
        _box("over" if comparison.misses_bound else "ours", LEFT, y, TRACK * min(comparison.share, MAX_SHARE), BAR),
        _box("bound", LEFT + TRACK * float(target.bound) - 1, y, 2, BAR + 6),
        _text("share", LEFT + TRACK + 66, y, share_text(comparison.share)),
        _text("faint", LEFT + TRACK + 80, y, against),
    ]


def _box(kind: str, x: float, middle: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{middle - height / 2:.1f}" width="{width:.1f}" height="{height}"/>'


def _text(kind: str, x: float, y: float, words: str) -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(words)}</text>'
