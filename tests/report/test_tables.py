import csv
import io

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fer_jax.report.tables import as_csv, as_latex, as_markdown, as_text

NAMES = st.text("ab1 ,\"'=+-@|*_`[]()<>&~\\$#!", min_size=1, max_size=12).map(str.strip).filter(bool)


def test_text_lines_up():
    assert as_text([["run", "score"], ["a", "7"]]) == "run  score\na        7"
    assert as_text([["run", "score"], ["高兴", "7"]]) == "run   score\n高兴      7"


@given(NAMES)
def test_a_csv_cell_is_never_a_formula(name):
    ((cell,),) = csv.reader(io.StringIO(as_csv([[name]])))
    assert cell in (name, f"'{name}")
    assert cell[0] not in "=+-@" or cell[1:].isdigit()


@given(NAMES)
def test_a_markdown_cell_renders_as_itself(name):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown([["x", "y"], [name, "z"]]))
    cell = [token for token in tokens if token.type == "inline"][2]
    assert [(child.type, child.content) for child in cell.children] == [("text", name)]


def test_latex_escapes_its_special_characters():
    assert r"\textbackslash{}input\{a\_b\} \& 5\% & {[}\$\#\textasciitilde{} \\" in as_latex(
        [["x", "y"], [r"\input{a_b} & 5%", "[$#~"]]
    )
