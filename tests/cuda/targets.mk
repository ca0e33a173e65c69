# The CUDA back end's targets; docs/cuda.md describes them.
.PHONY: test-cuda-build test-emulated gpu-build gpu-test gpu-sanitize gpu-bench

# The tests of anything that reaches a kernel.
KERNEL_TESTS ?= $(wildcard tests/ops) tests/models/test_pointer_net.py tests/cuda
SWAPPED_PYTEST = PYTHONPATH=tests/cuda $(BIN)/python -m pytest -p swap_extension

test-cuda-build: $(VENV)/installed
	PTR_FAST_CUDA=1 $(CONFIGURE) -B build/cuda \
		-DCMAKE_CUDA_FLAGS=-Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error
	cmake --build build/cuda --target _C
	PTR_FAST_TEST_EXTENSION=build/cuda $(SWAPPED_PYTEST) tests/cuda/test_build.py

test-emulated: $(VENV)/installed
	$(subst -S .,-S tests/cuda/emulator,$(CONFIGURE)) -B build/emulated
	cmake --build build/emulated
	PTR_FAST_TEST_EXTENSION=build/emulated ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 OMP_NUM_THREADS=1 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(SWAPPED_PYTEST) --capture=sys -k emulated $(KERNEL_TESTS)

# These install nothing. They use the virtual environment if there is one, and else whichever $(PYTHON) has torch,
# pybind11 and pytest.
gpu-build:
	card=$$($(PYTHON) -c 'import torch; print("%d.%d" % torch.cuda.get_device_capability())') && \
		PTR_FAST_CUDA=1 TORCH_CUDA_ARCH_LIST=$$card cmake -S . -B build/gpu -G Ninja --log-level=WARNING -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(CURDIR)/ptr_fast \
		-DCMAKE_CUDA_FLAGS=-lineinfo -DPython_EXECUTABLE=$$(command -v $(PYTHON)) -Dpybind11_DIR=$$($(PYTHON) -m pybind11 --cmakedir)
	cmake --build build/gpu --target _C

gpu-test: gpu-build
	$(PYTHON) -m pytest --tb=short -k cuda $(KERNEL_TESTS) tests/models/test_rules.py

# Without torch's cache, each tensor is an allocation of its own, whose bounds memcheck knows. A first
# `import torch` can outlast the 10 seconds that the sanitizer waits by default.
gpu-sanitize: gpu-build
	for tool in memcheck racecheck; do \
		PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 --kernel-name kns=ptr_fast \
			--report-api-errors no --launch-timeout 120 $(PYTHON) -m pytest --tb=short tests/cuda/test_kernels.py \
			tests/cuda/test_decode_graph.py::test_fused_steps_match_the_plain_loop || exit 1; \
	done

gpu-bench: gpu-build
	$(PYTHON) -m benchmarks.cuda_targets --out $(or $(OUT),build)/gpu-bench.json
