PYTHON ?= python3
BIN := .venv/bin
UV ?= uv
LOWEST ?= .venv-lowest
TESTS ?= --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-lowest lint format reference

demo: .venv/.installed
	$(BIN)/dubito demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Dubito's own dependencies at the oldest versions that it allows, and the test tools at their newest.
test-lowest:
	$(UV) venv --allow-existing --python 3.11 $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		--extra slides --extra volumes --extra serve --extra export > $(LOWEST)/lowest.txt
	$(UV) pip install --python $(LOWEST) --constraints $(LOWEST)/lowest.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .

reference: .venv/.installed-dev
	$(BIN)/python tools/write_reference.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[slides,volumes,serve,export]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ .venv/.installed
