"""HTML and LaTeX: tables for readers, to six digits. Names are escaped, as they are the user's."""

import html
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from .cells import cell
from .document import Document, Table, blocks

_SCREEN_ROWS, _SCREEN_COLUMNS, _PAGE_ROWS = 60, 40, 40

_LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*`"},  # After the end of a row, [ and * would be read as its options.
    **{c: f"${c}$" for c in "<>|"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{
        unicodedata.lookup(f"greek {'small' if name.islower() else 'capital'} letter {name.replace('mbda', 'mda')}"): (
            f"$\\{name}$"
        )
        for name in re.findall(
            r"\w+",
            "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
            "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
        )
    },
}
_TOKEN = re.compile(r"(?<![\w.-])(?P<digits>-?\d+(?:\.\d+)?)(?:e(?P<power>[-+]\d+))?(?!\w)|(?P<dash>-(?=-))|(?s:.)")


def rows_of(table: Table, most_columns: int | None = None) -> Iterator[list[str]]:
    """The header, then each row."""
    for number, block in enumerate(blocks(table)):
        if not number:
            yield [str(name) for name in block.columns[:most_columns]]
        yield from (list(map(cell, row)) for row in block.iloc[:, :most_columns].itertuples(index=False, name=None))


def _latex(text: str) -> str:
    def escaped(token: re.Match[str]) -> str:
        if token["power"]:
            return f"${token['digits']} \\times 10^{{{int(token['power'])}}}$"
        if token["digits"]:
            return token[0].replace("-", "$-$")
        return "-{}" if token["dash"] else _LATEX.get(token[0], token[0]) if token[0].isprintable() else " "

    return _TOKEN.sub(escaped, text)


def as_latex(document: Document) -> Iterator[str]:
    """A fragment to `\\input`, in a float or out of one."""
    yield "% Needs the package booktabs, and for a long table longtable.\n"
    yield f"\\noindent {_latex(document.heading)}\n\n"
    for name, table in document.readable.items():
        cells = list(rows_of(table))
        header, *rows = (" & ".join(map(_latex, row)) + " \\\\\n" for row in cells)
        if rows:
            kind = "longtable" if len(rows) > _PAGE_ROWS else "tabular"
            yield f"\\medskip\\noindent {_latex(name.capitalize())}\n\n" * (len(document.readable) > 1)
            yield f"\\smallskip\\noindent\n\\begin{{{kind}}}{{{'l' * len(cells[0])}}}\n\\toprule\n{header}\\midrule\n"
            yield "\\endhead\n" * (kind == "longtable") + "".join(rows) + f"\\bottomrule\n\\end{{{kind}}}\n\n"
    yield from (f"\\smallskip\\noindent{{\\footnotesize {_latex(note)}\\par}}\n" for note in document.notes)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def as_html(document: Document) -> Iterator[str]:
    # The classes keep a notebook from setting text between dollar signs as mathematics.
    yield f'<div class="tex2jax_ignore mathjax_ignore"><p>{_tag("strong", document.heading)}</p>'
    for name, table in document.readable.items():
        header, *rows = islice(rows_of(table, _SCREEN_COLUMNS + 1), _SCREEN_ROWS + 2)
        if rows:
            yield "<table>" + _tag("caption", name.capitalize()) * (len(document.readable) > 1)
            for tag, row in (("th", header), *(("td", row) for row in rows[:_SCREEN_ROWS])):
                yield f"<tr>{''.join(_tag(tag, text) for text in row[:_SCREEN_COLUMNS])}</tr>"
            yield "</table>"
        for kind, count, most in (("rows", len(rows), _SCREEN_ROWS), ("columns", len(header), _SCREEN_COLUMNS)):
            yield _tag("p", f"Only the first {most} {kind} are shown. Export the result for the rest.") * (count > most)
    yield from (f"<p>{_tag('small', note)}</p>" for note in document.notes)
    yield "</div>"
