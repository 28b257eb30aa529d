PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST ?= .venv-lowest
# pip compiles nothing here, so each module must be compiled once, and not by every process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-slow test-lowest lint docs check-install speed gpu results

demo: $(VENV)/.installed
	$(BIN)/fairreg demo --out out/demo

# One thread for each of two workers: the test models are too small to gain from more.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not long and not slow" --numprocesses 2 --dist worksteal

test-long: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "long and not slow" --numprocesses 2 --dist worksteal

test-slow: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -rP --numprocesses 2 --dist worksteal

test-lowest: $(LOWEST)/.installed-lowest
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -m "not long and not slow" --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

check-install:
	bash .ci/check-install $(PYTHON)

speed: $(VENV)/.installed-dev
	for name in frp fcro encoding adv scaling audit explain monitoring repair wide one_row every_feature tables export runtimes compiling; do $(BIN)/python benchmarks/speed/$$name.py || exit; done

results: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python benchmarks/results.py "$(FAIRREG_DATA)"

gpu: $(VENV)/.installed-dev
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device.')"
	$(BIN)/pytest tests/training/test_gpu.py
	for name in gpu frp fcro compiling; do $(BIN)/python benchmarks/speed/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@ $(VENV)/.installed

# The oldest release that pyproject.toml allows of each library, with the newest test tools.
USER_EXTRAS = import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*(f'--extra={name}' for name in project['optional-dependencies'] if name != 'dev'))

$(LOWEST)/.installed-lowest: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile pyproject.toml $$($(PYTHON) -c "$(USER_EXTRAS)") \
		--python $(LOWEST) --resolution lowest-direct > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/lowest.txt \
		--editable ".[dev]"
	touch $@
