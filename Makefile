# Each target first installs what it needs into .env/. ARGS goes to the program that it runs.
IN := tools/environment.sh
PREFIX ?= ~/.local
RECIPE := packaging/conda

.PHONY: all install package demo sim test test-peers bench bench-costs lint cuda cuda-host bundle gpu-check release-check

all:
	@$(IN) build tools/build.sh build runtime plugins

install: all
	@$(IN) build cmake --install build --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package:
	@$(IN) package rattler-build build --recipe "$(RECIPE)" --channel conda-forge \
	  --output-dir build/conda --no-build-id $(ARGS)

demo: all
	rm -rf runs/demo && build/bin/runtime run configs/demo.toml --nproc 2 run.device=cpu $(ARGS)

sim:
	@$(IN) build tools/build.sh build runtime-sim plugins

test:
	@$(IN) build tools/build.sh build && $(IN) build ctest --test-dir build --output-on-failure -j2 $(ARGS)

test-peers:
	@$(IN) build tools/build.sh build runtime plugins gpu_calls && $(IN) peers python -m pytest tests/peers $(ARGS)

bench: all
	@$(IN) peers python bench/run.py $(ARGS)

bench-costs: all
	@$(IN) peers python bench/costs.py $(ARGS)

lint: all cuda-host
	@$(IN) peers && $(IN) lint tools/lint.sh $(ARGS)

cuda: cuda-host
	@$(IN) cuda tools/build.sh build/cuda plugins

cuda-host:
	@$(IN) cuda tools/build.sh build/cuda runtime && build/cuda/bin/runtime --version

bundle: all
	@$(IN) build tools/bundle.sh

gpu-check:
	@tools/gpu-check.sh $(ARGS)

release-check: cuda bundle
	@$(IN) wheel tools/bundle-check.sh
	@$(IN) build tools/build.sh build && $(IN) peers tools/release-check.sh
	@tools/sanitize.sh address && tools/sanitize.sh thread
	@tools/fuzz.sh
	@tools/package-check.sh
