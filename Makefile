# Each target first makes .venv, with the pinned packages and this checkout in it.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
WORKDIR ?= runs/demo$(if $(DATA),-data)

.PHONY: install demo test test-slow lint

install: $(VENV)/installed

$(VENV)/installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@

demo: install
	$(BIN)/fer-jax train --config=demo --workdir="$(WORKDIR)" $(if $(DATA),--config.data.path="$(DATA)")

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: install
	$(BIN)/pytest -q -m slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
