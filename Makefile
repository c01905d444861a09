PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint check-install bench docs clean

demo: .venv/installed
	$(BIN)/edgectl demo $(ARGS)

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel and walks through it in a clean venv. ARGS may name a Python, and --git.
check-install: .venv/installed
	$(BIN)/python tests/install/walk.py $(ARGS)

bench: .venv/installed .venv/peers/installed
	PYTHONPATH=.venv/peers/libraries $(BIN)/python -m benchmarks $(ARGS)

docs: .venv/installed
	$(BIN)/python docs/generate.py

clean:
	rm -rf .venv build dist

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) install --editable '.[all]'
	touch $@

# The peers stay out of the product's environment, as some pin libraries that it also uses.
.venv/peers/installed: benchmarks/peers.txt | .venv/installed
	$(PIP) install --upgrade --no-deps --target .venv/peers/libraries --requirement benchmarks/peers.txt
	$(PYTHON) -m venv .venv/peers/modpoll
	.venv/peers/modpoll/bin/pip --quiet --disable-pip-version-check install modpoll==1.6.0
	touch $@
