"""A report as sections of text, tables and figures, and its rendering to files."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jinja2
import pandas as pd

from myelinscope import __version__
from myelinscope.io.tables import serialize_csv
from myelinscope.io.workbook import serialize_workbook
from myelinscope.reporting.formatting import format_table
from myelinscope.reporting.rendering import PendingFigure
from myelinscope.results.report import INDEX

WORKBOOK = "tables.xlsx"
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("myelinscope.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Table:
    """A table. With a `name`, it is also NAME.csv and a tab of the workbook."""

    name: str
    rows: pd.DataFrame
    caption: str
    shown: Sequence[str] | None = None
    """The columns on the page; by default, all. With none, the page only links to the file."""
    is_in_workbook: bool = True

    @property
    def text(self) -> pd.DataFrame:
        """The cells on the page."""
        return format_table(self.rows if self.shown is None else self.rows[list(self.shown)])


@dataclass(frozen=True)
class Chart:
    """A figure, which is also figures/NAME.svg and, unless `figure` is only SVG text, NAME.pdf and NAME.tif."""

    name: str
    figure: PendingFigure | str
    caption: str

    @property
    def svg(self) -> str:
        """The SVG text."""
        return self.figure if isinstance(self.figure, str) else self.figure.files.svg

    @property
    def files(self) -> dict[str, bytes]:
        """The content of each file by suffix."""
        if isinstance(self.figure, str):
            return {"svg": self.figure.encode()}
        svg, pdf, tiff = self.figure.files
        return {"svg": svg.encode(), "pdf": pdf, "tif": tiff}


@dataclass(frozen=True)
class SummarySentence:
    """A sentence for the top of the page: `subject`, set in bold, followed by `predicate`."""

    predicate: str
    subject: str = ""
    is_warning: bool = False

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate}".strip()


@dataclass(frozen=True)
class ImageRow:
    """JPEG images side by side, each with its label."""

    images: Sequence[tuple[bytes, str]]
    caption: str


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A plain string is a paragraph."""

    title: str
    blocks: Sequence["Block"]
    warnings: Sequence[str] = ()
    is_collapsed: bool = False
    """Whether a nested section is collapsed initially."""
    summary: Sequence[SummarySentence] = ()


Block = str | Table | Chart | ImageRow | Section


@dataclass(frozen=True)
class Page:
    """A whole report. The top of the page lists `notes` and the warnings of all sections."""

    title: str
    lead: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    prism: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """The workbook's first tabs by title, laid out to paste into Prism."""

    @property
    def summary(self) -> list[SummarySentence]:
        """The main results, preceded by the warnings that qualify them."""
        sentences = (sentence for section in self.sections for sentence in section.summary)
        return sorted(sentences, key=lambda sentence: not sentence.is_warning)

    @property
    def general_warnings(self) -> list[str]:
        """The warnings that are not among `summary`."""
        return [*self.notes, *(warning for section in self.sections for warning in section.warnings)]

    @property
    def warnings(self) -> list[str]:
        """All warnings, those in `summary` first."""
        return [*(str(sentence) for sentence in self.summary if sentence.is_warning), *self.general_warnings]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that have a file, by name."""
        return {table.name: table.rows for table in self._list_named_tables()}

    def _list_named_tables(self) -> list[Table]:
        return [block for block in _flatten_blocks(self.sections) if isinstance(block, Table) and block.name]

    def render_files(self) -> dict[str, bytes]:
        """Return the content of the report's directory, by relative path."""
        tabs = {table.name: table.rows for table in self._list_named_tables() if table.is_in_workbook}
        files = {f"{name}.csv": serialize_csv(dict(rows)) for name, rows in self.tables.items()}
        files[WORKBOOK] = serialize_workbook({**self.prism, **tabs})
        charts = [block for block in _flatten_blocks(self.sections) if isinstance(block, Chart)]
        for chart in reversed(charts):  # The worker, if there is one, starts at the other end.
            files |= {f"figures/{chart.name}.{suffix}": data for suffix, data in chart.files.items()}
        html = TEMPLATES.get_template("page.html").render(page=self, version=__version__, workbook=WORKBOOK)
        return files | {INDEX: html.encode(errors="replace")}


def to_data_url(image: bytes | str) -> str:
    """Return `image`, JPEG bytes or SVG text, as a data URL."""
    if isinstance(image, str):  # A JPEG within it is base64 already.
        return "data:image/svg+xml," + image.replace("%", "%25").replace("#", "%23").replace("\n", "%0A")
    return f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"


TEMPLATES.filters |= {"data_url": to_data_url, "kind": lambda block: type(block).__name__}


def _flatten_blocks(blocks: Sequence[object]) -> list[object]:
    return [
        inner
        for block in blocks
        for inner in (_flatten_blocks(block.blocks) if isinstance(block, Section) else [block])
    ]
