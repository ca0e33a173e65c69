.PHONY: test-clang test-cross test-sanitized test-fuzz build-sanitized

# Clang is stricter than GCC about vector types.
test-clang:
	clang++ -std=c++17 -fsyntax-only -w -Icsrc -mavx2 -mfma -mf16c -DPTR_FAST_AVX2 -DPTR_FAST_LANES=8 \
		-DPTR_FAST_ISA=avx2 -DPTR_FAST_ISA_NAME='"avx2"' csrc/cpu/*.cpp csrc/tsp/*.cpp

# Needs qemu-user and the other architecture's g++.
OTHER_ARCHITECTURE := $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)
test-cross: $(VENV)/installed
	$(CONFIGURE) -B build/driver -DPTR_FAST_DRIVER=ON --no-warn-unused-cli
	cmake --build build/driver
	$(CONFIGURE) -B build/cross -DPTR_FAST_DRIVER=ON --no-warn-unused-cli -DCMAKE_SYSTEM_NAME=Linux \
		-DCMAKE_SYSTEM_PROCESSOR=$(OTHER_ARCHITECTURE) -DCMAKE_CXX_COMPILER=$(OTHER_ARCHITECTURE)-linux-gnu-g++
	cmake --build build/cross
	@# A weak symbol outside its instruction set's namespace could end up in another one's code.
	! nm --defined-only build/driver/CMakeFiles/cpu_[an]*.dir/csrc/cpu/*.o | grep ' [WVu] ' \
		| grep -Ev '4avx2|6avx512|4neon|__gxx_personality|__clang_call_terminate'
	build/driver/driver write build/driver/expected.bin
	build/driver/driver check build/driver/expected.bin
	qemu-$(OTHER_ARCHITECTURE) -L /usr/$(OTHER_ARCHITECTURE)-linux-gnu build/cross/driver check build/driver/expected.bin

# A copy of the package with an instrumented extension. Tests that start processes or measure memory stay out.
SANITIZED := build/sanitized
SANITIZED_PYTEST = LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:hard_rss_limit_mb=$(MEMORY_CAP_MB) \
	$(BIN)/pytest -o pythonpath="$(SANITIZED) ." -m "not slow" --capture=sys

build-sanitized: $(VENV)/installed
	mkdir -p $(SANITIZED)/ptr_fast
	tar c --exclude='*.so' --exclude=__pycache__ ptr_fast | tar x -C $(SANITIZED)
	PTR_FAST_CUDA=0 $(CONFIGURE) -B $(SANITIZED) -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(CURDIR)/$(SANITIZED)/ptr_fast \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'
	cmake --build $(SANITIZED) --target _C

test-sanitized: MEMORY_CAP_MB = 8000
test-sanitized: build-sanitized
	$(SANITIZED_PYTEST) tests/ops tests/models tests/tsp tests/test_fuzz.py \
		--ignore tests/ops/test_processes.py --ignore tests/ops/test_memory.py --ignore tests/ops/test_torch_features.py

FUZZ_SECONDS ?= 600
test-fuzz: MEMORY_CAP_MB = 2000
test-fuzz: build-sanitized
	PTR_FAST_FUZZ_SECONDS=$(FUZZ_SECONDS) $(SANITIZED_PYTEST) -rP tests/test_fuzz.py $(FUZZ)
