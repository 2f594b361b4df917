"""A report is a summary and a list of sections, and one template turns any such list into a page."""

from collections.abc import Sequence
from importlib import resources

import attrs
import jinja2

from mmstyle.reports.plots import Picture
from mmstyle.reports.privacy import without_folders
from mmstyle.studies.comparison import Table

_PHONE = 32  # characters that fit on a phone beside a table's first column


@attrs.frozen
class Section:
    title: str
    text: str = ""
    table: Table | None = None
    picture: Picture | Sequence[Picture] = ()  # several stand side by side, or on a phone one under the other
    code: str = ""
    prose: bool = False  # whether the table holds sentences
    terms: Sequence[tuple[str, str]] = ()  # the words that it uses, each with its meaning
    lines: Sequence[str] = ()  # small print

    @property
    def pictures(self) -> Sequence[Picture]:
        return [self.picture] if isinstance(self.picture, Picture) else self.picture

    @property
    def wide(self) -> bool:
        """Whether the table's columns cannot stand side by side on a phone."""
        if not self.table or len(self.table.header) <= 3:
            return False
        _, *columns = zip(self.table.header, *self.table.rows, strict=True)
        return sum(max(map(len, [*name.replace("_", " ").split(), *cells])) for name, *cells in columns) > _PHONE


def render(title: str, summary: Sequence[str], cautions: Sequence[str], sections: Sequence[Section]) -> str:
    """Return the page. It is for handing on, so every path in it loses its folders.

    Args:
        title: its heading.
        summary: the findings, in a few plain sentences.
        cautions: what a reader must know before believing them.
        sections: the rest.
    """
    source = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: without_folders(value) if isinstance(value, str) else value,
    )
    return environment.from_string(source).render(title=title, summary=summary, cautions=cautions, sections=sections)
