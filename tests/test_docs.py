"""The manual's programs run, its commands parse, those of its guides run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import cv2
import pytest
from PIL import Image

import fer_jax
from fer_jax.cli import _overrides, _parser, main
from fer_jax.config import checked, override

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PRESETS = {path.name: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("configs/*.py"))}


@pytest.mark.parametrize("name", PAGES | PRESETS)
def test_commands_and_their_configs_are_valid(name, monkeypatch):
    monkeypatch.chdir(ROOT / "examples" if name == "your-idea.md" else ROOT)
    text = (PAGES | PRESETS)[name].replace("python launch.py", "fer-jax train").replace("\\\n", "")
    for line in re.findall(r"^    fer-jax (.*)$", text, re.MULTILINE):
        options, rest = _parser().parse_known_args(shlex.split(line.partition(" > ")[0], comments=True))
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
def test_a_reader_can_follow_the_guides(faces, write_csv, tmp_path, monkeypatch, capsys):
    """Their commands in order, on generated files. Only the training is cut short, and it downloads nothing."""
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "fer2013.csv")
    for folder, split in {"photos": "train", "new-photos": "validation", "other-photos": "test"}.items():
        for number, (image, label) in enumerate(zip(faces[split].images, faces[split].labels, strict=True)):
            (home := tmp_path / folder / f"kind {label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).convert("RGB").save(home / f"{number}.jpg")
    Path("holiday").symlink_to("new-photos/kind 0")
    Image.fromarray(faces["test"].images[0, ..., 0]).convert("RGB").save("photo.jpg")
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (48, 48))
    video.write(cv2.imread("photo.jpg"))
    video.release()

    for program, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", PAGES["README.md"], re.DOTALL):
        Path(name).write_text(program, encoding="utf-8")

    short, narrow = ["train.epochs=1", "model.size=16", "model.weights="], ["model.widths=16", "model.depths=1"]
    guides = PAGES["README.md"] + PAGES["predict.md"] + PAGES["photos.md"].partition("## Leaves")[0]
    guides += PAGES["models.md"].partition("## Export")[2]
    for shown, quoted in re.findall(r"^    fer-jax (.*)$|`fer-jax ([a-z]+ [^`]*)`", guides, re.MULTILINE):
        words = shlex.split(shown or quoted, comments=True)
        fields = short if "model.name" in shown else short + narrow  # a user's module has no such options
        cuts = [f"--config.{field}" for field in fields] if words[0] == "train" else []
        assert main([*words, *cuts]) == 0, (words, capsys.readouterr().err)
    for made in "runs/fast/report.html", "runs/photos/report.html", "marked/clip.mp4", "fast.onnx", "faces.onnx":
        assert Path(made).stat().st_size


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
