"""The manual's programs run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import fer_jax
from fer_jax.cli import _overrides, _parser
from fer_jax.config import checked, override

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PRESETS = {path.name: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("configs/*.py"))}


@pytest.mark.parametrize("name", PAGES | PRESETS)
def test_commands_and_their_configs_are_valid(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = (PAGES | PRESETS)[name].replace("python launch.py", "fer-jax train").replace("\\\n", "")
    for line in re.findall(r"^    fer-jax (.*)$", text, re.MULTILINE):
        options, rest = _parser().parse_known_args(shlex.split(line, comments=True))
        if line.startswith("train"):
            override(fer_jax.load_config(options.config), _overrides(rest))
        else:
            assert not rest


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_file_and_a_heading(name):
    page = ROOT / name if name == "README.md" else ROOT / "docs" / name
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name]):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["api.md", "configs.md", "predict.md", "runs.md"])
def test_programs_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    programs = re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL)
    assert programs
    for program in programs:
        exec(program, scope := {})
        if "get_config" in scope:
            checked(scope["get_config"]())
