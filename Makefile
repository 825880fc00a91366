PYTHON ?= python3
# pip compiles nothing, so that only what is imported is compiled, and that only once.
export PYTHONDONTWRITEBYTECODE :=
BIN := .venv/bin

.PHONY: install demo docs quick test lint pytest

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable ".[train,coding,checks]"
	touch $@ .venv/.demo-installed

.venv/.demo-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable ".[train]"
	touch $@

demo: .venv/.demo-installed
	$(BIN)/sim2human demo $(if $(PORT),--port $(PORT))

docs: install
	$(BIN)/python -m tests.support.command_reference

quick: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile tests/study tests/docs

test: lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
