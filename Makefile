# Each target first installs what it needs into .env/. ARGS goes to the program that it runs.
IN := tools/environment.sh
PREFIX ?= ~/.local
RECIPE := packaging/conda

# DEVICE is cuda or cpu. The default is looked up once, and only by the targets that build.
DEVICE ?= $(eval DEVICE := $(shell tools/default-device.sh))$(DEVICE)
device = $(or $(filter cpu cuda,$(DEVICE)),$(error Expected DEVICE=cpu or DEVICE=cuda))
ENVIRONMENT = $(if $(filter cuda,$(device)),wheel,build)
# Tests, linters and benchmarks use the CPU's LibTorch, in a folder of their own beside a GPU build.
BESIDE_GPU = $(or $(filter cuda,$(device)),$(shell grep -ls '/.env/wheel' build/CMakeCache.txt))
CPU_BUILD = $(if $(BESIDE_GPU),build/cpu,build)
ON_CPU = CPU_BUILD=$(CURDIR)/$(CPU_BUILD) $(IN)

# The cuda environment has no FFmpeg, since decoding does not depend on LibTorch or the GPU.
CUDA_BUILD = $(IN) cuda tools/build.sh build/cuda -DRUNTIME_VIDEO=OFF
# CI's check of the CUDA build needs no fast code, and only one GPU architecture.
CUDA_CHECK = $(IN) cuda tools/build.sh build/cuda-check -DCMAKE_BUILD_TYPE=Unoptimized \
  -DCMAKE_CUDA_ARCHITECTURES=90-real -DRUNTIME_TESTS=OFF -DRUNTIME_VIDEO=OFF

.PHONY: all install wheel package demo cpu-build sim test-build test-unit test test-peers \
  test-latest bench bench-costs compile-commands lint cuda cuda-host cuda-check bundle gpu-check release-check

all:
	@$(IN) $(ENVIRONMENT) tools/build.sh build runtime plugins

install: all
	@$(IN) $(ENVIRONMENT) cmake --install build --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

wheel:
	@$(IN) wheel tools/wheel.sh

package:
	@$(IN) package rattler-build build --recipe "$(RECIPE)" --channel conda-forge \
	  --output-dir build/conda --no-build-id $(ARGS)

demo: all
	rm -rf runs/demo && build/bin/runtime run configs/demo.toml \
	  $(if $(filter cpu,$(device)),--nproc 2) run.device=$(device) $(ARGS)

cpu-build:
	@$(IN) build tools/build.sh $(CPU_BUILD) runtime plugins

sim:
	@$(IN) build tools/build.sh $(CPU_BUILD) runtime-sim plugins
	@$(if $(BESIDE_GPU),mkdir -p build/bin && ln -sf ../cpu/bin/runtime-sim build/bin/)

test-build:
	@$(IN) build tools/build.sh $(CPU_BUILD)

test-unit:
	@$(IN) build tools/build.sh $(CPU_BUILD) unit_tests
	@$(IN) build ctest --test-dir $(CPU_BUILD) --output-on-failure -j2 -L unit --no-tests=error $(ARGS)

test:
	@$(IN) build tools/build.sh $(CPU_BUILD)
	@$(IN) build ctest --test-dir $(CPU_BUILD) --output-on-failure -j3 $(ARGS)

test-peers:
	@$(IN) build tools/build.sh $(CPU_BUILD) runtime runtime-sim plugins gpu_calls test_harness
	@$(IN) services
	@$(ON_CPU) peers python -m pytest tests/peers -n 2 --dist worksteal $(ARGS)

test-latest:
	@$(IN) build tools/build.sh $(CPU_BUILD) runtime plugins test_harness
	@$(ON_CPU) latest python -m pytest tests/latest -n 2 --dist worksteal $(ARGS)

bench: cpu-build
	@$(ON_CPU) peers python bench/run.py $(ARGS)

bench-costs: cpu-build sim
	@$(IN) services
	@$(ON_CPU) peers python bench/costs.py $(ARGS)

# This configures the two builds whose flags clang-tidy reads, and compiles nothing.
compile-commands:
	@$(IN) build tools/build.sh $(CPU_BUILD) build.ninja
	@$(CUDA_CHECK) build.ninja

lint: compile-commands
	@$(IN) peers && $(ON_CPU) lint tools/lint.sh $(ARGS)

cuda: cuda-host
	@$(CUDA_BUILD) plugins

cuda-host:
	@$(CUDA_BUILD) runtime && build/cuda/bin/runtime --version

cuda-check:
	@$(CUDA_CHECK) runtime && build/cuda-check/bin/runtime --version

bundle: wheel
	@tools/bundle.sh

gpu-check:
	@tools/gpu-check.sh $(ARGS)

release-check:
	@set -f && CPU_BUILD=$(CURDIR)/$(CPU_BUILD) tools/release-check.sh $(ARGS)
