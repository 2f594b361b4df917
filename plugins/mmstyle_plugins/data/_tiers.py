"""Files of labelled stretches, as Praat, ELAN and Audacity save them. Each gives tiers of intervals."""

import re
from collections.abc import Callable
from typing import NamedTuple
from xml.etree import ElementTree

import attrs

from mmstyle.data import Media, Source, column_key
from mmstyle_plugins.data._labels import number_in

TRACK = "track"  # the name of the one tier in Audacity's files, which name none
_AUDACITY = re.compile(r"\ufeff?\s*\d+([.,]\d+)? *\t *\d+([.,]\d+)? *\t")
_RESAVED = re.compile(r'(?m)^("?\d[\d.,eE+-]{0,20}"?[\t,;]){2}"?[^\W\d]')  # two times and a word
# How many intervals a TextGrid says that a tier has, in its long form and in its short one.
_STATED = re.compile(
    r'intervals: *size *= *(\d+)|^\s*"IntervalTier"\s+"(?:[^"]|"")*"\s+\S+\s+\S+\s+(\d+)', re.MULTILINE
)


class Interval(NamedTuple):
    start: float  # in seconds
    end: float
    text: str
    line: int | None = None


@attrs.frozen
class Tier:
    name: str
    intervals: list[Interval]
    participant: str = ""
    type: str = ""  # ELAN's linguistic type

    @property
    def kind(self) -> str:
        """What it holds, whoever's it is: "emotion" for "emotion@Ann", "Ann - emotion" and Ann's "Ann_emotion"."""
        name = self.name.partition("@")[0].rpartition(" - ")[2]
        if self.participant:
            own = re.escape(self.participant)
            name = re.sub(rf"^{own}[\W_]+|[\W_]+{own}$", "", name)
            name = self.type if name == self.participant and self.type else name
        return column_key(name)

    @property
    def speaker(self) -> str:
        return self.participant or self.name.partition("@")[2] or self.name.rpartition(" - ")[0]


def parser_of(source: Source) -> Callable[[Source], list[Tier]] | None:
    """Return the function that reads a file's tiers; None if it is in none of these formats."""
    suffix = source.path.suffix.lower()
    if suffix == ".txt":
        head = source.head[:4096].decode(source.encoding, "replace")
        # Beside its recording, a file that a spreadsheet or an editor has changed is refused, and not passed over.
        beside = (source.path.with_suffix(ending).exists() for ending in Media.SUFFIXES)
        return _audacity if _AUDACITY.match(head) or (_RESAVED.search(head) and any(beside)) else None
    return {".textgrid": _textgrid, ".eaf": _elan}.get(suffix)


def _audacity(source: Source) -> list[Tier]:
    """https://manual.audacityteam.org/man/importing_and_exporting_labels.html"""
    intervals = []
    for number, line in enumerate(source.text().split("\n"), 1):
        if not line.strip() or line.startswith("\\"):  # the frequencies of the label above
            continue
        first, second, text, *more = (*(cell.strip().strip('"') for cell in line.strip().split("\t")), "", "")
        start, end = number_in(first), number_in(second)
        if start is None or end is None or any(more):
            raise ValueError(f'line {number} is "{line:.80}", not a start, an end and a label between tabs')
        intervals.append(Interval(start, end, text, number))
    return [Tier(TRACK, intervals)]


def _textgrid(source: Source) -> list[Tier]:
    """https://www.fon.hum.uva.nl/praat/manual/TextGrid_file_formats.html"""
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # By the format, a TextGrid with any letter past ASCII may be UTF-16, and then starts with its mark.
    content = (Source(source.path, "utf-16") if source.head.startswith((b"\xfe\xff", b"\xff\xfe")) else source).text()
    content = content.strip() + "\n"
    try:
        parsed = [tier for tier in parseTextgridStr(content, True)["tiers"] if tier["class"] == "IntervalTier"]
        tiers = [Tier(x["name"], [Interval(float(a), float(b), text) for a, b, text in x["entries"]]) for x in parsed]
    except (PraatioException, ValueError, LookupError, TypeError, AttributeError):
        raise ValueError("it is damaged, or binary; open it in Praat and save it as a text file") from None
    stated, found = sum(int(a or b) for a, b in _STATED.findall(content)), sum(len(tier.intervals) for tier in tiers)
    if stated != found:
        raise ValueError(f"it is damaged or cut short: it states {stated:,} intervals, and holds {found:,}")
    return tiers


def _elan(source: Source) -> list[Tier]:
    """https://www.mpi.nl/tools/elan/EAF_Annotation_Format_3.0_and_ELAN.pdf"""
    try:
        root = ElementTree.parse(source.path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not the XML that ELAN saves: {error}") from None
    # A recording may be set to start some way into its file.
    origin = next((float(media.get("TIME_ORIGIN", 0)) for media in root.iter("MEDIA_DESCRIPTOR")), 0.0)
    slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    annotations = {element.get("ANNOTATION_ID"): element for element in root.iterfind("TIER/ANNOTATION/*")}
    tiers = []
    for tier in root.iter("TIER"):
        intervals = []
        for annotation in tier.iterfind("ANNOTATION/*"):
            timed = annotation  # one on a dependent tier has the times of the one that it refers to
            for _ in range(100):
                if (parent := annotations.get(timed.get("ANNOTATION_REF", ""))) is None:
                    break
                timed = parent
            start, end = (slots.get(timed.get(f"TIME_SLOT_REF{side}", "")) for side in (1, 2))
            times = [(float(time) + origin) / 1000 for time in (start, end)] if start and end else [0.0, 0.0]
            intervals.append(Interval(times[0], times[1], annotation.findtext("ANNOTATION_VALUE", "").strip()))
        name, participant, kind = (tier.get(key, "") for key in ("TIER_ID", "PARTICIPANT", "LINGUISTIC_TYPE_REF"))
        tiers.append(Tier(name, intervals, participant, kind))
    return tiers
