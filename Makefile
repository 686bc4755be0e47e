PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-full lint install

demo: $(INSTALLED)
	$(BIN)/climatellm demo --overwrite

test: $(INSTALLED)
	$(BIN)/pytest -q

# Also the tests that need Chromium on the PATH, or download GPT-2.
test-full: $(INSTALLED)
	$(BIN)/pytest -q -m ""

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[adapt,gpt2,grib,cluster,dev]"
	touch $@
