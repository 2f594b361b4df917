"""A study's tables as CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Iterator
from typing import Any

from mmstyle._files import write, write_csv
from mmstyle.studies.by_corpus import Matrix, corpus_table
from mmstyle.studies.comparison import Comparison, Table
from mmstyle.studies.results import Results

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "†": r"$\dagger$", "\n": " "}
)


def write_tables(results: Results) -> tuple[Table, Table | None]:
    """Write results.csv and then the comparison. If that is refused, no earlier one stays behind.

    Returns:
        The comparison of the cells; and the matrix, or else the scores for each corpus, if there are several.
    """
    fullest = sorted(results.rows, key=len, reverse=True)
    write_csv(results.path / "results.csv", results.rows, list(dict.fromkeys(key for row in fullest for key in row)))
    for name in ("differences.csv", "cross.csv", "table.md", "table.tex"):
        (results.path / name).unlink(missing_ok=True)
    comparison = Comparison(results)
    table = comparison.table()
    write_csv(results.path / "differences.csv", _differences(comparison), ["cell", "delta", "low", "high", "different"])
    matrix = Matrix(results)
    if rows := [score.as_dict() for score in matrix.scores]:
        write_csv(results.path / "cross.csv", rows, list(dict.fromkeys(key for row in rows for key in row)))
    second = matrix.table() if rows else corpus_table(comparison)
    tables = [table, second] if second else [table]
    write(results.path / "table.md", "\n".join(map(markdown, tables)))
    write(results.path / "table.tex", "\n".join(map(latex, tables)))
    return table, second


def _differences(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for cell in (cell for cell in comparison.results.cells if cell is not comparison.reference):
        row: dict[str, Any] = dict.fromkeys(["delta", "low", "high", "different"])
        if difference := comparison.differences.get(cell.name):
            row["delta"] = difference.mean
            if difference.interval:
                (row["low"], row["high"]), row["different"] = difference.interval, str(difference.different).lower()
        yield row | {"cell": cell.name}


def markdown(table: Table) -> str:
    def text(cell: str) -> str:
        # An underscore inside a word, and brackets with no link after them, are plain already.
        marks = r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
        return re.sub(marks, r"\\\g<0>", " ".join(cell.split())).replace("&", "&amp;").replace("<", "&lt;")

    header, *rows = (f"| {' | '.join(map(text, row))} |" for row in [table.header, *table.rows])
    rule = "|---|" + "---:|" * (len(table.header) - 1)
    return "\n".join([header, rule, *rows]) + "".join(f"\n\n{text(note)}" for note in table.notes) + "\n"


def latex(table: Table) -> str:
    def line(row: list[str]) -> str:
        cells = (cell.translate(_LATEX) for cell in row)
        return " & ".join(re.sub(r"(?<![\w.])-(?=\d)", "$-$", cell) for cell in cells) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}\centering",
        r"\resizebox{\linewidth}{!}{\begin{tabular}{l" + "r" * (len(table.header) - 1) + "}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\caption{" + " ".join(table.notes).translate(_LATEX) + "}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
