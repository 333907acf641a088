PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint notebooks docs

demo: $(VENV)/installed
	$(BIN)/savings-kit demo -o demo-report

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/xenon --max-absolute C savings_kit  # no function over 20 in radon's complexity
	$(BIN)/mypy --strict savings_kit

notebooks: $(VENV)/installed
	$(BIN)/python -m savings_kit.reports.notebook

docs: $(VENV)/installed
	$(BIN)/python docs/write_api.py
	$(BIN)/python docs/write_findings.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@ $(VENV)/installed
