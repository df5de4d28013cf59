"""A report's sections and tables, described once. Every format, and the window, only lays this out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

from workbench.model import units
from workbench.model.errors import InputError
from workbench.reports.charts import BarChart, MemoryChart, RooflineChart

Tone = Literal["", "muted", "good", "bad", "warning"]


@dataclass(frozen=True)
class Unit:
    """How a number is shown, and how a data file holds it."""

    format: Callable[[float], str]
    suffix: str = ""  # of the column's key in a data file
    scale: float = 1.0


def _signed(format: Callable[[float], str]) -> Callable[[float], str]:
    def show(value: float) -> str:
        text = format(abs(value))
        return text if text == format(0) else f"{'+' if value > 0 else '−'}{text}"

    return show


COUNT = Unit(lambda count: f"{count:,.2f}".rstrip("0").rstrip("."))
TIME = Unit(units.format_time, "_us", 1e-3)
BYTES = Unit(units.format_bytes, "_bytes")
BANDWIDTH = Unit(units.format_bandwidth, "_gb_per_s")
SHARE = Unit(units.format_share, "_percent", 100)
FACTOR = Unit("{:.2f}×".format)
TIME_CHANGE, BYTES_CHANGE = (replace(unit, format=_signed(unit.format)) for unit in (TIME, BYTES))
SHARE_CHANGE = replace(SHARE, format=lambda share: _signed(SHARE.format)(share) if share < 99 else "over 100×")


class Room(IntEnum):
    """How much a format can hold. A column appears from some room upwards."""

    PAGE = 0  # a terminal, a pull request or a printed page
    SCREEN = 1
    DATA = 2


@dataclass(frozen=True)
class Column:
    """Numbers if it has a unit, and otherwise text. None is unknown."""

    key: str
    title: str
    values: Sequence[Any]
    unit: Unit | None = None
    room: Room = Room.PAGE
    wraps: bool = False  # it may be long
    texts: Sequence[str | None] | None = None  # shown in place of the values
    tips: Sequence[str | None] | None = None
    tones: Sequence[Tone] | None = None

    @property
    def data_key(self) -> str:
        return self.key + (self.unit.suffix if self.unit else "")

    def text(self, row: int) -> str:
        if self.texts is not None and (text := self.texts[row]) is not None:
            return text
        value = self.values[row]
        return units.UNKNOWN if value is None else self.unit.format(value) if self.unit else str(value)

    def datum(self, row: int) -> str | int | float | None:
        value = self.values[row]
        if value is None or self.unit is None:
            return None if value is None else str(value)
        return value if isinstance(value, int) and self.unit.scale == 1 else round(float(value) * self.unit.scale, 6)


@dataclass(frozen=True)
class Table:
    """Rows come in order of importance, so a format with little room may show only the first."""

    key: str
    columns: list[Column]
    note: str = ""
    anchors: Sequence[str] | None = None  # for links to rows

    @property
    def row_count(self) -> int:
        return len(self.columns[0].values)

    def shown(self, room: Room) -> list[Column]:
        """A data file always has the same columns. Elsewhere, one with nothing known is left out."""
        return [
            column
            for column in self.columns
            if column.room <= room and (room == Room.DATA or any(value is not None for value in column.values))
        ]

    def data_rows(self) -> Iterator[list[str | int | float | None]]:
        return ([column.datum(row) for column in self.columns] for row in range(self.row_count))


@dataclass(frozen=True)
class Text:
    text: str
    tone: Tone = ""
    lead: str = ""  # in bold before the text
    is_code: bool = False


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str = ""
    tone: Tone = ""


@dataclass(frozen=True)
class Facts:
    pairs: list[tuple[str, str]]


class Line(NamedTuple):
    label: str
    text: str
    anchor: str = ""  # what it links to
    marks_code: bool = False  # with backticks. Only for our own words: a user's backtick is a character like any other

    @property
    def pieces(self) -> list[tuple[str, bool]]:
        """Each with whether it is code."""
        parts = self.text.split("`") if self.marks_code else [self.text]
        return [(part, place % 2 == 1) for place, part in enumerate(parts)]

    @property
    def plain(self) -> str:
        return "".join(part for part, _ in self.pieces)


@dataclass(frozen=True)
class Card:
    title: str
    aside: str
    tone: Tone  # of the aside
    lines: list[Line]


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    plot: BarChart | RooflineChart | MemoryChart


@dataclass(frozen=True)
class Charts:
    charts: list[Chart]


Block = Table | Text | Facts | Card | Charts


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    figures: list[Figure]
    sections: list[Section]
    tables: list[Table]  # what the data files hold, the main one first
    fields: dict[str, Any] = field(default_factory=dict)  # what JSON holds beside the tables

    def with_only(self, key: str) -> Self:
        chosen = [table for table in self.tables if table.key == key]
        if not chosen:
            keys = ", ".join(table.key for table in self.tables)
            raise InputError(f"There is no table called {key!r} here. The tables are: {keys}.")
        return replace(self, tables=chosen)


def sections(*candidates: tuple[str, str, Sequence[Block | None]]) -> list[Section]:
    """Each is a key, a title and blocks. What is empty is left out."""

    def is_filled(block: Block) -> bool:
        match block:
            case Table():
                return block.row_count > 0
            case Text():
                return bool(block.text)
            case Facts():
                return bool(block.pairs)
            case Charts():
                return bool(block.charts)
        return True

    built = (Section(key, title, [b for b in blocks if b and is_filled(b)]) for key, title, blocks in candidates)
    return [section for section in built if section.blocks]


def tables_in(parts: list[Section]) -> list[Table]:
    return [block for section in parts for block in section.blocks if isinstance(block, Table)]


def facts_table(key: str, pairs: list[tuple[str, str]]) -> Table:
    names, values = [name for name, _ in pairs], [value for _, value in pairs]
    return Table(key, [Column("name", "Name", names), Column("value", "Value", values)])


def visible(text: str) -> str:
    """Spells out what no format can show: control characters but for newlines, and halves of surrogate pairs."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else " " if c.isspace() else ascii(c)[1:-1] for c in text)
