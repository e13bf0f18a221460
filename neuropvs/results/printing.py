"""How results look in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(caption: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A small table. Every string is escaped, since targets and regions have the user's names."""

    def line(cells: Sequence[str], tag: str) -> str:
        content = "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{content}</tr>"

    body = "".join(line(row, "td") for row in rows)
    head = line(columns, "th")
    return f"<table><caption>{escape(caption)}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"
