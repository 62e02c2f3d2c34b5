"""The package as a stranger gets it: in a new environment with only its own dependencies, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faces.scenes import assert_at, scene

ROOT = Path(__file__).parents[1]
UV = sys.executable, "-m", "uv", "--quiet"


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    """Of the working tree, by way of its source archive."""
    run(*UV, "build", "--python", sys.executable, "--out-dir", "dist", ROOT, folder=folder)
    return next(folder.glob("dist/*.whl"))


def git_url(folder):
    """Of the last commit, in a repository without its history, since a shallow clone cannot be installed from."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run("git", "clone", ROOT, copy := folder / "repository", folder=folder)
    run("git", "checkout", "--orphan", "alone", folder=copy)
    settings = "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    run("git", *settings, "commit", "--message=Everything", folder=copy)
    return f"git+{copy.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains_a_users_module_and_predicts_on_a_photo(source, tmp_path):
    run(*UV, "venv", "--python", sys.executable, "env", folder=tmp_path)
    run(*UV, "pip", "install", "--python", "env", "-c", ROOT / "requirements.txt", source(tmp_path), folder=tmp_path)
    where = run(tmp_path / "env/bin/python", "-c", "import fer_jax; print(fer_jax.__file__)", folder=tmp_path)
    assert Path(where).is_relative_to(tmp_path / "env")

    command = tmp_path / "env/bin/fer-jax"
    shutil.copy(ROOT / "examples/my_idea.py", tmp_path)
    short = "--config.data.limit=140", "--config.train.epochs=1", "--config.model.options.width=16"
    run(command, "train", "--config=my_idea.py", "--workdir=run", *short, folder=tmp_path)
    assert (tmp_path / "run/report.html").stat().st_size

    (tmp_path / "my_idea.py").unlink()
    scene((400, 300), face := (250, 130, 110)).save(tmp_path / "photo.jpg")
    bundled, own = (
        json.loads(run(command, "predict", *model, "photo.jpg", folder=tmp_path)) for model in ([], ["--model=run"])
    )
    assert_at([bundled], face)
    assert_at([own], face)
    assert list(own["probabilities"]) == json.loads((tmp_path / "run/results.json").read_text())["classes"]
    assert own["probabilities"] != bundled["probabilities"]
