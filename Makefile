PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
FLOORS ?= build/floors

.PHONY: demo test lint gpu benchmark floors

demo: .venv/.installed
	$(BIN)/kweave demo

# One thread a worker: two processes that each spin two threads on two cores crawl.
test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: .venv/.installed-dev
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks gpu

benchmark: .venv/.installed-dev
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks

# The tests, with every dependency at the oldest version that pyproject.toml allows.
# Those use calls that their own, newest, dependencies deprecate. On Linux, torch brings 5 GB of CUDA.
floors: $(FLOORS)/.installed
	OMP_NUM_THREADS=1 $(FLOORS)/bin/pytest -W ignore::DeprecationWarning $(TESTS)

$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	$(PYTHON) -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
		| sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --no-compile --requirement $(FLOORS)/floors.txt --editable ".[dev]"
	touch $@

.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@
