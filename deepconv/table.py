"""A table of text that prints as Markdown and displays as HTML in a notebook."""

import dataclasses
import html
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __repr__(self) -> str:
        lines = [[cell.replace("|", "\\|") for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = [f"| {' | '.join(map(str.ljust, line, widths, strict=False))} |" for line in lines]
        text.insert(1, f"|{'|'.join('-' * (width + 2) for width in widths)}|")
        return "\n".join(text)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        return f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
