PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
CHOSEN := not real_gpu and not thorough
WITH_DOCKER := $(BIN)/python -m tests.rig.docker --

.PHONY: help install demo test test-all test-gpu lint bench conformance nextflow-suite wdl-spec release-check clean

help:
	@echo "make install    set up $(VENV); the other targets do so when they need it"
	@echo "make demo       run the k-mer example twice, the second time from the cache"
	@echo "make test       run the tests that need no GPU (TESTS='...' goes to pytest)"
	@echo "make test-all   the same, with the slow ones that CI leaves out"
	@echo "make test-gpu   run the tests that need a real NVIDIA card"
	@echo "make lint       check style, types and layers"
	@echo "make bench      run the benchmarks (BENCH='...' goes to them)"
	@echo "make conformance SUITE=DIR   run the CWL v1.2 conformance suite that is checked out in DIR"
	@echo "make nextflow-suite SUITE=DIR   run the pipelines in DIR, the tests folder of Nextflow's source"
	@echo "make wdl-spec SUITE=DIR   run the examples of the WDL specification that is checked out in DIR"
	@echo "make release-check   install a wheel and the last commit afresh with PYTHON, and run the example"
	@echo "make clean      remove $(VENV), build output and tools' caches"

install: $(INSTALLED)

# An editable install compiles nothing, and without bytecode each command starts twice as slowly.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q executor plugins
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(WITH_DOCKER) $(BIN)/python -m pytest -n 4 --dist worksteal -m '$(CHOSEN)' $(TESTS)

test-all:
	$(MAKE) test CHOSEN='not real_gpu'

# GPU machines are often offline, so nothing is installed if some Python has what the tests need.
GPU_TESTS := -m pytest -m real_gpu tests/real_gpu $(TESTS)
HAS_DEPENDENCIES := -c 'import taskberth, WDL, pynvml, hypothesis, pytest_timeout' 2>/dev/null
test-gpu:
	@if $(BIN)/python $(HAS_DEPENDENCIES); then $(BIN)/python $(GPU_TESTS); \
	elif $(PYTHON) $(HAS_DEPENDENCIES); then $(PYTHON) $(GPU_TESTS); \
	else $(MAKE) install && $(BIN)/python $(GPU_TESTS); fi

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(WITH_DOCKER) $(BIN)/python -m benchmarks $(BENCH)

# On the machine's own Docker, which has the suite's images or can pull them.
conformance: $(INSTALLED)
	$(if $(SUITE),,$(error name a checkout of common-workflow-language/cwl-v1.2 with SUITE=DIR))
	$(BIN)/python -m tests.cwl.conformance "$(SUITE)" $(CONFORMANCE)

nextflow-suite: $(INSTALLED)
	$(if $(SUITE),,$(error name the tests folder of nextflow-io/nextflow with SUITE=DIR))
	$(WITH_DOCKER) $(BIN)/python -m tests.nextflow.upstream "$(SUITE)"

# On the machine's own Docker, like the CWL suite.
wdl-spec: $(INSTALLED)
	$(if $(SUITE),,$(error name a checkout of openwdl/wdl with SUITE=DIR))
	$(BIN)/python -m tests.wdl.specification "$(SUITE)" $(SPEC)

release-check: $(INSTALLED)
	$(BIN)/python -m tests.release.check "$(PYTHON)"

clean:
	rm -rf $(VENV) build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +
