# Every target does its own set-up. docs/contributing.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/ready
DEMO_READY := $(VENV)/demo-ready
PIP := -m pip --disable-pip-version-check
SCRATCH := .cache/constraints

CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	echo "Sennit needs Python 3.11 or later, and '$(PYTHON) -V' says: $$($(PYTHON) -V 2>&1)." >&2; \
	echo "Name a newer one, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }

MAKE_VENV = test -x $(BIN)/pip || { $(CHECK_PYTHON); $(PYTHON) -m venv $(VENV); }

.PHONY: demo test test-all test-model lint bench soak api constraints

demo: $(DEMO_READY)
	@$(BIN)/sennit demo

# The tests start many processes, and without bytecode each would compile Sennit again.
test test-all: export PYTHONDONTWRITEBYTECODE :=
test: $(READY)
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore=tests/proof --ignore=tests/live -m "not slow" $(STRICT)

test-all: STRICT := --no-skips
test-all: test
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore=tests/proof --ignore=tests/live -m slow --no-skips
	$(BIN)/pytest -q -n 2 --no-skips tests/proof
	$(BIN)/pytest -q -n 2 --ignore=tests/live --postgres --no-skips
	$(BIN)/python scripts/model_server/run.py $(BIN)/pytest -q -rs --no-skips tests/live

test-model: $(READY)
	$(BIN)/python scripts/model_server/run.py --size 1.7B $(BIN)/pytest -q tests/model

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/wire.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/families.py
	$(BIN)/python benchmarks/workspace.py
	$(BIN)/python benchmarks/server.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/listing.py
	$(BIN)/python benchmarks/listing.py --postgres
	$(BIN)/python benchmarks/knowledge.py
	$(BIN)/python benchmarks/knowledge.py --postgres

soak: $(READY)
	$(BIN)/python scripts/soak.py

api: $(READY)
	$(BIN)/python -P tests/test_api.py

# Use the oldest supported Python: the newest releases for a later one may not install on it.
constraints:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv --clear $(SCRATCH)
	$(SCRATCH)/bin/python $(PIP) install -q -e ".[all,dev]"
	$(SCRATCH)/bin/python $(PIP) list --format=freeze --exclude-editable --exclude pip --exclude setuptools \
		> $(SCRATCH)/pins
	{ echo "# The versions that Sennit is tested with. Refresh them with: make constraints"; \
		cat $(SCRATCH)/pins; } > constraints.txt
	rm -rf $(SCRATCH)

# The desk sorts tickets by embeddings, and the console is part of the server.
$(DEMO_READY): pyproject.toml constraints.txt
	@$(MAKE_VENV)
	@echo "Installing Sennit in $(VENV). The first time takes about a minute."
	@$(BIN)/python $(PIP) install -q -c constraints.txt -e ".[embeddings,server]"
	@touch $@

$(READY): pyproject.toml constraints.txt
	@$(MAKE_VENV)
	@echo "Installing every extra and the test tools in $(VENV). The first time takes a minute or two."
	$(BIN)/python $(PIP) install -q -c constraints.txt -e ".[all,dev]"
	@touch $@ $(DEMO_READY)
