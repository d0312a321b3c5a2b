PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
RANKS ?= 2
STUDIES := $(basename $(notdir $(wildcard jobs/studies/*.toml)))

.PHONY: install demo test lint bench gpu docs studies benchmark

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --editable ".[mpich,parquet,excel,libsvm,privacy,dev]"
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
	"$(BIN)/python" -m pip install --quiet --editable ".[huggingface]"
	"$(BIN)/python" benchmarks/speed.py

# It installs nothing, since a GPU's node may have no network. Without .venv it takes the Python on PATH.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	mkdir -p runs
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(PYTHON) -m pytest tests/engine/test_gpu.py --junitxml runs/gpu-tests.xml; \
	tests=$$?; PYTHONPATH=$(CURDIR):$$PYTHONPATH $(PYTHON) benchmarks/gpu.py --out runs/gpu.json && exit $$tests

docs: install
	"$(BIN)/python" -m pip install --quiet --editable ".[docs]"
	"$(BIN)/python" docs/generate.py
	"$(BIN)/mkdocs" build --strict

benchmark: install
	"$(BIN)/mpirun" -n $(RANKS) mpifed benchmark --standard --out runs/standard $(SETTINGS)
	cp runs/standard/results.csv mpifed/benchmarking/tasks/fashion_mnist.csv
	"$(BIN)/python" docs/generate.py

studies: $(addprefix study-,$(STUDIES))

study-%: install jobs/studies/%.toml
	start=$$(date +%s) && \
	"$(BIN)/mpirun" -n $(RANKS) mpifed sweep jobs/studies/$*.toml --ranks-per-run 1 $(SETTINGS) && \
	echo "The runs of $* took $$(($$(date +%s) - start)) seconds on $(RANKS) ranks."
	"$(BIN)/python" analysis/studies/$*.py runs/$* $(SETTINGS)
	cp runs/$*/results.csv analysis/studies/$*.csv
	"$(BIN)/python" docs/generate.py
