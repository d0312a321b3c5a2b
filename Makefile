PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
RANKS ?= 2
STUDIES := $(basename $(notdir $(wildcard jobs/studies/*.toml)))

.PHONY: install demo test lint bench docs studies

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --editable ".[mpich,parquet,privacy,dev]"
	touch $@

demo: install
	"$(BIN)/mpirun" -n 2 mpifed sweep jobs/demo.toml --ranks-per-run 1 --overwrite --quiet
	"$(BIN)/mpifed" report runs/demo --target 0.8

test: install
	"$(BIN)/pytest" --numprocesses 2 --dist loadgroup -m "not slow"

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: install
	"$(BIN)/python" benchmarks/speed.py

docs: install
	"$(BIN)/python" docs/generate.py

studies: $(addprefix study-,$(STUDIES))

study-%: install jobs/studies/%.toml
	"$(BIN)/mpirun" -n $(RANKS) mpifed sweep jobs/studies/$*.toml --ranks-per-run 1
	"$(BIN)/python" analysis/studies/$*.py runs/$*
