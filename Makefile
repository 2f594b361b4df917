PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
# Where the demo puts its synthetic recordings, and the run that it trains on them.
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test test-all lint docs install wheel

demo: install
	$(BIN)/mmstyle run quickstart
	$(BIN)/python -c 'import mmstyle.testing as t; t.synthetic_recordings("$(DEMO)/synthetic")'
	$(BIN)/mmstyle run stt_recordings --data $(DEMO)/synthetic/manifest.csv --out $(DEMO)/run \
		--set extract.modalities.audio=logmel
	$(BIN)/mmstyle predict $(DEMO)/run $(DEMO)/synthetic/clips/0.wav

test: install
	$(BIN)/pytest -q -n 2

test-all: install
	$(BIN)/pytest -q -n 2 -m ""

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
	$(BIN)/python -m build --wheel --outdir dist plugins/mmstyle-emotion

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c $(CONSTRAINTS) -e '.[test,lint,docs]'
	touch $@
