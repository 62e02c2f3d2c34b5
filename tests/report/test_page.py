import shlex
import shutil

import pytest
from PIL import Image

import fer_jax
from fer_jax.cli import _overrides
from fer_jax.config import checked, flatten, override
from fer_jax.report.page import command


@pytest.mark.parametrize(
    "changes",
    [
        {"data__path": "my photos/$(rm x); 'y'", "head__C": (1, 2.5), "data__limit": None},
        {"name": "fusion", "fusion__blocks": ("words", "fast:gpu,ferplus", "runs/(a)"), "train__epochs": None},
        {"sweep__grid": {"model.widths": [(8,), (8, 16)]}, "sweep__cases": [{}, {"seed": 1}]},
    ],
)
def test_the_command_repeats_the_config(tiny, changes):
    config = tiny(**changes)
    _, _, start, *words = shlex.split(command(config).replace("\\\n", ""))
    assert flatten(override(fer_jax.load_config(start.removeprefix("--config=")), _overrides(words))) == flatten(config)


def test_the_command_names_a_variant():
    assert command(fer_jax.load_config("crop_cnn:tables")) == "fer-jax train --config=crop_cnn:tables"


def test_the_same_command_can_take_the_pictures_out_later(finished, tmp_path):
    folder, config = shutil.copytree(finished.folder, tmp_path / "run"), checked(finished.config)
    assert b"image/jpeg" in (folder / "report.html").read_bytes()
    config.report.pictures = False
    assert fer_jax.run(config, folder) == finished.results
    assert fer_jax.run(finished.config, folder) == finished.results  # which asks for pictures, by default
    assert b"image/jpeg" not in (folder / "report.html").read_bytes()


@pytest.mark.slow
def test_a_browser_shows_names_as_text_and_asks_for_nothing(tiny, faces, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    names = ["<img src=x onerror=document.title=1>", "a & <b>b $x^$"]
    for number, image in enumerate(faces["train"].images[:80]):
        (home := tmp_path / "photos" / names[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(home / f'"><i>{number}.png')
    results = fer_jax.run(tiny(data__path=tmp_path / "photos", head__name="softmax"), tmp_path / "run")

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser, args=["--disable-quic"]).new_page(offline=True)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address := (tmp_path / "run/report.html").as_uri())
        shown = page.inner_text("body")
        assert page.inner_text(".headline strong") == f"{results['scores']['softmax']['test']['accuracy']:.1%}"
        assert all(name in shown for name in names) and '"><i>' in shown
        assert page.title() == "run · fer-jax" and page.locator("i, td *").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert [url for url in asked if not url.startswith("data:")] == [address]
