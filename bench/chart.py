"""Results as an SVG bar chart that reads on a light or a dark page."""
from html import escape
from typing import Iterator

from .report import figure
from .row import Result

WIDTH, MARGIN = 760, 20
BARS_LEFT, BARS_WIDTH = 330, 350
LINE, GAP, HEADER = 17, 16, 68
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #59636e }
.title { font-size: 13px; font-weight: 600; fill: #1f2328 }
.heading { font-size: 16px }
.page { fill: #fff } .own { fill: #0969da } .peer { fill: #afb8c1 } line { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #9198a1 } .title { fill: #f0f6fc } line { stroke: #f0f6fc }
  .page { fill: #0d1117 } .own { fill: #4493f8 } .peer { fill: #484f58 }
}"""


def text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def group(result: Result, top: int) -> Iterator[str]:
    """Each row has its own scale, from zero."""
    scale = BARS_WIDTH / max(max(samples) for samples in result.samples.values())
    yield text(MARGIN, top + 11, result.row.title, "title")
    yield text(MARGIN, top + 11 + LINE, result.row.unit)
    for place, (name, samples) in enumerate(result.samples.items()):
        y = top + place * LINE
        least, most = (BARS_LEFT + max(value, 0) * scale for value in (min(samples), max(samples)))
        yield text(BARS_LEFT - 8, y + 11, name, anchor="end")
        yield (f'<rect x="{BARS_LEFT}" y="{y}" width="{max(result.median(name) * scale, 1):.1f}" height="13" '
               f'rx="2" class="{"peer" if place else "own"}"/>')
        yield f'<line x1="{least:.1f}" x2="{most:.1f}" y1="{y + 6.5}" y2="{y + 6.5}"/>'
        yield text(most + 6, y + 11, figure(result.median(name)), "" if place else "title")


def draw(results: list[Result]) -> str:
    parts = [
        text(MARGIN, 28, "What the proxy itself spends. Shorter is better.", "title heading"),
        text(MARGIN, 47, "Only Bailiff scans for secrets; HAProxy has no policy or log either. "
                         "Bars are medians, lines the range."),
    ]
    top = HEADER
    for result in results:
        parts += group(result, top)
        top += max(len(result.samples), 2) * LINE + GAP
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}" '
        'role="img">', "<title>CPU time and memory of Bailiff, Squid and HAProxy</title>",
        f"<style>{STYLE}</style>", '<rect width="100%" height="100%" class="page"/>', *parts, "</svg>\n"])
