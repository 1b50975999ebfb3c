PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint install

install: .venv/installed

demo: .venv/installed
	$(BIN)/mv3d demo

test: .venv/tools-installed
	$(PYTEST) -m "not slow"

test-slow: .venv/tools-installed
	$(PYTEST) -m slow

lint: .venv/tools-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

# pyrender, the tests' reference, pins a PyOpenGL from 2014 but works with today's.
.venv/tools-installed: .venv/installed
	$(BIN)/pip install --quiet -e '.[dev,all,onnx,poisson,ray,s3]'
	$(BIN)/pip install --quiet --no-deps pyrender
	touch $@
