PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start Python hundreds of times, and without cached bytecode each start compiles sayso anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test slow lint bench docs oldest packaging packages projects codex network kernels kills fuzz gates

demo: $(VENV)/.installed
	$(BIN)/sayso demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m "not slow"

slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks --json bench.json $(GROUPS)

docs: $(VENV)/.installed
	$(BIN)/python docs/reference.py

oldest: $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/oldest
	$(BIN)/uv pip install --quiet --python $(VENV)/oldest --resolution lowest-direct --compile-bytecode --editable '.[dev]'
	$(VENV)/oldest/bin/pytest -n auto

packaging: $(VENV)/.installed
	$(BIN)/python tests/proof/installs.py

packages: $(VENV)/.installed-dev
	$(BIN)/pytest tests/proof/popular_packages.py tests/proof/published_servers.py

projects: $(VENV)/.installed-dev
	$(BIN)/pytest tests/proof/real_projects.py

codex: $(VENV)/.installed-dev
	$(BIN)/pytest tests/proof/codex_client.py

network: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m proof.every_kernel $(ABIS)
	$(BIN)/pytest tests/proof/other_clients.py

kernels: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m proof.kernels $(GUESTS)

kills: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m proof.campaign --kills $(or $(KILLS),1000) --seed $(or $(SEED),1)

fuzz: $(VENV)/.installed-fuzz
	PYTHONPATH=tests MALLOC_ARENA_MAX=1 $(BIN)/python -m proof.full_size
	PYTHONPATH=tests $(BIN)/python -m proof.fuzz $(PARSERS)

gates: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m proof.gates

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(VENV)/.installed-fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[fuzz]'
	touch $@
