"""Draws rivet's time as a share of the best peer's, in SVG."""

from collections.abc import Iterator, Sequence
from html import escape

from bench.peers.results import Standings

LINE = 18
LABEL_WIDTH = 100
PANEL_WIDTH = 270
# The bar of a share of 1. A larger share is cut off here, and its figure tells the rest.
BAR_WIDTH = 200
WIDTH = LABEL_WIDTH + 2 * PANEL_WIDTH + 10


def draw(results: Sequence[Standings]) -> str:
    shapes = [
        _text(10, 1, "rivet as a share of the best peer (grey). Shorter is better; the line is the target."),
        _text(LABEL_WIDTH, 2, "Wall time", "bold"),
        _text(LABEL_WIDTH + PANEL_WIDTH, 2, "CPU time", "bold"),
    ]
    line = 3
    for race in dict.fromkeys(result.race for result in results if result.shares()):
        shapes.append(_text(10, line, race.title, "bold"))
        for result in (result for result in results if result.race is race and result.shares()):
            line += 1
            shapes.append(_text(20, line, result.workload.name))
            for panel, (_, share, target) in enumerate(result.shares()):
                shapes += _bar(LABEL_WIDTH + panel * PANEL_WIDTH, line, share, target)
        line += 1
    size = f'width="{WIDTH}" height="{line * LINE}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _bar(x: int, line: int, share: float, target: float | None) -> Iterator[str]:
    top = line * LINE - 11
    colour = "#c05621" if target and share > target else "#2b6cb0"
    yield f'<rect x="{x}" y="{top}" width="{BAR_WIDTH}" height="12" fill="#e2e2e2"/>'
    yield f'<rect x="{x}" y="{top}" width="{min(share, 1) * BAR_WIDTH:.0f}" height="12" fill="{colour}"/>'
    if target:
        yield f'<path d="M{x + target * BAR_WIDTH:.0f} {top - 3}v{LINE}" stroke="black"/>'
    yield _text(x + BAR_WIDTH + 6, line, f"{share:.2f}")


def _text(x: int, line: int, text: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{line * LINE}" font-weight="{weight}">{escape(text)}</text>'
