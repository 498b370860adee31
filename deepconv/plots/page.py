"""The parts of a web page that needs no other file. All text passes through `html.escape`."""

import base64
import html
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from deepconv.table import Table

START = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="deepconv">\n'
"""How every report starts, which tells it from a user's own file."""

_HEAD = """<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white;
  max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2.5rem }
img { display: block; max-width: 100%; margin: 1rem 0 }
div { max-height: 30rem; overflow: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .2rem 1rem .2rem 0;
  border-bottom: 1px solid #ddd; min-width: 3rem }
th { position: sticky; top: 0; background: white; overflow-wrap: normal }
td:first-child { min-width: 5.5rem }
.note { background: #fff6dd; border-left: 4px solid #e0a800; padding: .5rem .8rem }
ul { display: grid; grid-template-columns: repeat(auto-fill, minmax(8.5rem, 1fr)); gap: 1rem;
  list-style: none; padding: 0; font-size: 13px; line-height: 1.35 }
ul.wide { grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }
li span { display: flex; gap: 4px } li p { margin: .2rem 0 0 }
figure { flex: 1; margin: 0; min-width: 0 } figcaption { color: #666 }
figure img { width: 100%; margin: 0 } img[src^="data:image/png"].tile { image-rendering: pixelated }
</style>
"""
_LONGEST_SIDE = 256
_LONGEST_SIDE_WITHOUT_LOSS = 64


class Tile(NamedTuple):
    """One picture of a card: RGB in [0, 1], (height, width, 3), and any words under it."""

    pixels: np.ndarray
    caption: str = ""


def document(title: str, parts: Sequence[str]) -> str:
    """A whole page, from what the other functions return."""
    heading = html.escape(title)
    return f"{START}{_HEAD}<title>{heading}</title>\n<h1>{heading}</h1>\n" + "\n".join(parts) + "\n"


def section(title: str, text: str, *parts: str) -> str:
    """A heading, a paragraph and more."""
    return "\n".join([f"<h2>{html.escape(title)}</h2>", f"<p>{html.escape(text)}</p>", *parts])


def note(text: str) -> str:
    """A paragraph that stands out."""
    return f'<p class="note">{html.escape(text)}</p>'


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table that scrolls if it is long."""
    return f"<div>{Table(header, rows)._repr_html_()}</div>"


def picture(figure: Figure, description: str) -> str:
    """A figure, inside the page as a PNG."""
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": None})
    return f'<img alt="{html.escape(description)}" src="{_source(content, "png")}">'


def gallery(cards: Sequence[str], *, wide: bool = False) -> str:
    """Cards in as many columns as the screen has room for."""
    start = '<ul class="wide">' if wide else "<ul>"
    return f"{start}{''.join(cards)}</ul>" if cards else ""


def card(tiles: Sequence[Tile], lines: Sequence[str]) -> str:
    """Pictures side by side, over lines of text of which the first names them."""
    pictures = "".join(_tile(each, lines[0]) for each in tiles)
    return f"<li><span>{pictures}</span><p>{'<br>'.join(map(html.escape, lines))}</p></li>\n"


def _tile(tile: Tile, name: str) -> str:
    image, content = Image.fromarray(np.rint(255 * tile.pixels).astype(np.uint8)), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # As PNG files, a hundred photographs would make a page too large to mail.
    kind = "png" if max(image.size) <= _LONGEST_SIDE_WITHOUT_LOSS else "jpeg"
    image.save(content, kind, quality=85)
    caption = html.escape(tile.caption)
    return (
        f'<figure><img class="tile" alt="{caption or html.escape(name)}"'
        f' src="{_source(content, kind)}"><figcaption>{caption}</figcaption></figure>'
    )


def _source(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
