"""What a section of the page is made of. Every string is plain text."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure


class Picture(NamedTuple):
    """A figure of brains, and what its caption must add about how they were drawn."""

    figure: Figure
    remark: str


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure | Picture]  # called only if the saved figure is out of date
    essential: bool = False  # drawn for every target, however many there are


class Table(NamedTuple):
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False


Block = Plot | Table | str
Blocks = Iterable[Block]
