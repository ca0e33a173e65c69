PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS := constraints-dev.txt
BUILD := build/release
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(BIN)/python \
	-Dpybind11_DIR=$$($(BIN)/python -m pybind11 --cmakedir)
NATIVE_SOURCES = $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: test-oldest test-soak test-integration test-slow demo bench build test lint format

# Without a GPU driver, development builds leave CUDA out. `make test-cuda-build` compiles it anyway.
export PTR_FAST_CUDA ?= $(if $(shell command -v nvidia-smi),,0)

$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	PTR_FAST_BUILT_BY_MAKE=1 $(BIN)/pip install -q -c $(CONSTRAINTS) -e '.[dev]'
	touch $@

build: $(VENV)/installed
	$(CONFIGURE) -B $(BUILD) -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(CURDIR)/ptr_fast
	cmake --build $(BUILD) --target _C

test: build
	$(BIN)/python -m pytest -m "not slow and not integration"

test-slow: build
	$(BIN)/python -m pytest -m slow

test-soak: build
	$(BIN)/python tests/ops/soak.py $(SOAK)

# The quick tests with every lower bound of pyproject.toml made exact.
OLDEST_PYTHON ?= python3.10
OLDEST_VENV ?= build/oldest-venv
test-oldest:
	mkdir -p build
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > build/oldest.txt
	$(MAKE) test PYTHON=$(OLDEST_PYTHON) VENV=$(OLDEST_VENV) CONSTRAINTS=build/oldest.txt BUILD=build/oldest

# The libraries that `fuse` is tested against. Most pin versions that clash, so they come without their dependencies.
# torchaudio's binaries need the CUDA build of torch; its models are Python, and it imports without them.
$(VENV)/hosts: $(VENV)/installed tests/nn/hosts.txt tests/nn/host-dependencies.txt
	$(BIN)/pip install -q -c $(CONSTRAINTS) -r tests/nn/host-dependencies.txt
	$(BIN)/pip install -q --no-deps -r tests/nn/hosts.txt
	$(BIN)/python -c 'import torchaudio' 2>/dev/null || rm $(VENV)/lib/*/site-packages/torchaudio/lib/*.so
	$(BIN)/python -c 'import joeynmt.decoders, rl4co.models, speechbrain.lobes.models.Tacotron2'
	touch $@

test-integration: build $(VENV)/hosts
	$(BIN)/python -m pytest -m integration

include tests/native/targets.mk

demo: build
	$(BIN)/ptr-fast tsp --random 10000 --plot tour.png
	$(BIN)/ptr-fast bench --op additive_scores --no-compile

# After the hosts, as OR-Tools takes fewer versions of protobuf than they do.
$(VENV)/peers: $(VENV)/hosts
	PTR_FAST_BUILT_BY_MAKE=1 $(BIN)/pip install -q -c $(CONSTRAINTS) -e '.[tsp-peers]'
	touch $@

bench: build $(VENV)/hosts $(VENV)/peers
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: $(VENV)/installed
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

include tests/cuda/targets.mk
