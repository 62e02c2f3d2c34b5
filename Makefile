# Each target first makes .venv, with the pinned packages and this checkout in it.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin
QUICK = -q -n 2 --dist loadfile -m "not slow"
# Between them, these tests call on each dependency.
LOWEST_TESTS ?= tests/data/test_images.py tests/data/test_tfds.py tests/experiment/test_bucket.py tests/faces \
	tests/features/test_words.py tests/graphs tests/inference/test_export.py tests/inference/test_video.py \
	tests/models/test_hub.py tests/report/test_page.py tests/report/test_plots.py tests/stored \
	tests/test_caches.py tests/test_clusters.py tests/test_streaming.py
WORKDIR ?= runs/demo$(if $(DATA),-data)

.PHONY: install demo test test-slow test-lowest test-newest lint

install: $(VENV)/installed

$(VENV)/installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@

demo: install
	$(BIN)/fer-jax train --config=demo --workdir="$(WORKDIR)" $(if $(DATA),--config.data.path="$(DATA)")

test: install
	$(BIN)/pytest $(QUICK)

test-slow: install
	$(BIN)/pytest -q -m slow

# The lowest versions that pyproject.toml allows, with the demo and visual words as a user runs them.
test-lowest: install
	rm -rf build/lowest
	$(BIN)/uv venv --quiet --python $(BIN)/python build/lowest
	$(BIN)/uv pip compile --quiet --python build/lowest --resolution lowest-direct --extra all pyproject.toml -o build/lowest/pins.txt
	$(BIN)/uv pip install --quiet --python build/lowest -c build/lowest/pins.txt -e ".[dev]"
	FER_JAX_CACHE=build/lowest/cache build/lowest/bin/fer-jax train --config=demo --workdir=build/lowest/demo
	FER_JAX_CACHE=build/lowest/cache build/lowest/bin/fer-jax train --config=bovw --workdir=build/lowest/bovw \
		--config.data.path=synthetic --config.data.limit=280 --config.words.grids=1,2 --config.words.n_words=200,100
	build/lowest/bin/pytest $(QUICK) $(LOWEST_TESTS)

# The newest version of everything, whatever requirements.txt pins.
test-newest: install
	rm -rf build/newest
	$(BIN)/uv venv --quiet --python $(BIN)/python build/newest
	$(BIN)/uv pip install --quiet --python build/newest -e ".[dev]"
	build/newest/bin/pytest $(QUICK)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
