PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SERVE = $(if $(MODEL),--model $(MODEL)) $(ARGS)

.PHONY: install install-local demo test lint check-wheel check-manual check-vllm check-trl bench pins
.PHONY: serve-llava serve-mantis serve-small serve-judge

install: .venv/.core  ## The command, without PyTorch
	@echo "Installed. Run: source .venv/bin/activate && orchestrator --help"

install-local: .venv/.local  ## Adds the local judges and the small CPU server

demo: .venv/.local
	$(BIN)/orchestrator demo
	@echo "To use the command: source .venv/bin/activate"

# With the local extra, so that a bare `run` has its built-in judge.
serve-llava serve-mantis serve-small serve-judge: serve-%: .venv/.local  ## 13B: make serve-llava MODEL=llava-hf/llava-1.5-13b-hf
	@exec $(BIN)/orchestrator serve $* $(SERVE)

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: .venv/.dev  ## Installs the wheel outside the checkout and runs both benchmarks from it
	$(BIN)/pytest tests/check_wheel.py

check-manual: .venv/.dev  ## Runs the commands on each page of the manual
	$(BIN)/pytest --numprocesses 2 --timeout 1800 tests/check_manual.py

check-vllm: .venv/.dev  ## Installs each pinned vLLM (9 GB each) and checks our flags and requests against it
	$(BIN)/pytest --timeout 0 tests/vllm_check/check_vllm.py

check-trl: .venv/.dev  ## Trains SmolVLM for a step on generated trials, with TRL in an environment of its own
	$(BIN)/python -m venv .venv/trl
	.venv/trl/bin/python -m pip install --quiet --constraint constraints.txt --editable . hypothesis pytest-timeout torch trl==1.21.0
	.venv/trl/bin/pytest --timeout 0 tests/check_trl.py

bench: .venv/.dev
	$(BIN)/python tests/perf/bench.py $(ARGS)

pins: .venv/.dev  ## Writes the versions in .venv to constraints.txt
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed. Name one with PYTHON=." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@$(BIN)/python -m compileall -q judges orchestrator store transforms  # as pip does for any other install
	@touch $@

.venv/.local: .venv/.core
	@echo "Installing PyTorch and the local judges. This can take a few minutes."
	$(PIP) --editable '.[local]'
	@touch $@

.venv/.dev: .venv/.local
	$(PIP) --editable '.[local,dev]'
	@touch $@
