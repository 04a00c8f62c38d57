PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Many tests start Python, which would otherwise compile this package anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint docs reference

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/counterplay compare auditor-tiny --seeds 0 --arms solver-only,direct --out runs/demo/auditor
	$(BIN)/counterplay compare debate-tiny --seeds 0 --arms judge-only,debate --out runs/demo/debate
	$(BIN)/counterplay report runs/demo --out runs/demo/report.html

# Two workers of one thread each: the test models are too small to gain from more threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

test: $(INSTALLED)
	$(PYTEST) -m 'not slow'

test-slow: $(INSTALLED)
	$(PYTEST) -m 'slow and not exhaustive'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link or anchor fails the build.
docs: $(INSTALLED)
	$(BIN)/mkdocs build

reference: $(INSTALLED)
	$(BIN)/python -m scripts.reference
