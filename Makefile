PYTHON ?= python3
VENV ?= .venv
# Which torch to install, as pip would name it: make demo TORCH=torch==2.13.0
TORCH ?= torch
BIN := $(VENV)/bin

.PHONY: demo test lint docs install wheel

demo: install
	$(BIN)/mmstyle run quickstart

test: install
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/reference.py
	$(BIN)/mkdocs build --strict --quiet

wheel: install
	$(BIN)/python -m build

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' -e '.[test,lint,docs]'
	touch $@
