# `demo` and `test` set up .venv, unless PYTHON names an interpreter that has the dependencies.
# `test-gpu`, `sanitize` and the benchmarks install nothing: they use .venv if it is there, and otherwise python3.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -Eo '^[0-9]+' | head -n 1)
CUDA := $(if $(DRIVER),$(shell test $(DRIVER) -ge 580 && echo cuda13 || echo cuda12))
ifdef PYTHON
RUN := $(PYTHON)
else
RUN = $(if $(wildcard .venv/bin/python),.venv/bin/python,python3)
demo docs: .venv/core
test: .venv/test
demo docs test: RUN = .venv/bin/python
endif
SCENE := samples/buildings.bin --size 390x390

.PHONY: demo test test-slow test-windows test-arm64 test-macos dist test-gpu sanitize memcheck racecheck bench bench-cpu bench-memory bench-jobs bench-survey docs

demo:
	$(RUN) -m imgpipe devices
	$(RUN) -m imgpipe sobel $(SCENE) -o out/ $(if $(CUDA),--device gpu)
	$(RUN) -m imgpipe sobel $(SCENE) -o out/ --format png --preview out/sheet.png
	@echo "Look at out/sheet.png"

test:
	$(RUN) -m pytest -q -n auto --maxprocesses 8 $(PYTEST_FLAGS)

# The wide sweeps. Run them after a change to kernels or packaging.
test-slow:
	.ci/slow

test-windows test-arm64 test-macos:
	.ci/systems $(@:test-%=%) $(PYTEST_FLAGS)

# The sdist, and with Zig a wheel for each system.
dist: .venv/core
	.venv/bin/pip install -q -e '.[dist]'
	rm -rf dist
	.venv/bin/python -m build --sdist
	.venv/bin/python -c 'from imgpipe.backends.cpu.build import TARGETS; print(*TARGETS)' | xargs -n 1 -P 2 \
	    sh -c 'IMGPIPE_TARGET=$$0 .venv/bin/python -m build --wheel'
	for wheel in dist/*manylinux*.whl; do \
	    .venv/bin/auditwheel show $$wheel | tr -d '\n' | grep -q 'tag: *"manylinux_2_\(5\|12\|17\)_' || exit 1; done
	.venv/bin/twine check --strict dist/*

test-gpu:
	$(RUN) -m pytest -q -n auto --maxprocesses 16 --dist worksteal --require-gpu --thorough -m 'gpu and not huge'
	IMGPIPE_TENSOR_CORES=0 $(RUN) -m pytest -q -n auto --maxprocesses 16 --dist worksteal --require-gpu --thorough -m gpu tests/stages tests/toolkit
	$(RUN) -m pytest -q --require-gpu --thorough -m huge

# Run it after test-gpu, which leaves the kernels compiled. The sanitizer hangs under xdist, hence xargs.
sanitize: memcheck racecheck

memcheck racecheck:
	$(RUN) -m pytest -q --collect-only -m gpu tests/stages tests/toolkit tests/pipeline tests/graph | grep :: | xargs -d '\n' -n 40 -P 8 \
	    compute-sanitizer --tool $@ --error-exitcode 1 $(RUN) -m pytest -q --require-gpu

bench:
	$(RUN) -m benchmarks.kernels
	$(RUN) -m benchmarks.sweep
	$(RUN) -m benchmarks.filters
	$(RUN) -m benchmarks.heavy gpu
	$(RUN) -m benchmarks.tables
	$(RUN) -m docs.generate

bench-cpu:
	$(RUN) -m benchmarks.cpu
	$(RUN) -m benchmarks.heavy cpu
	$(RUN) -m docs.generate

bench-memory:
	$(RUN) -m benchmarks.memory
	$(RUN) -m docs.generate

bench-jobs:
	$(RUN) -m benchmarks.jobs $(if $(DRIVER),gpu,cpu)
	$(if $(DRIVER),$(RUN) -m benchmarks.jobs scripts)
	$(RUN) -m docs.generate

# It stores nothing. For a quick look: make bench-survey SURVEY_FLAGS='--scale 0.25 --only blur'
bench-survey:
	$(RUN) -m benchmarks.survey $(SURVEY_FLAGS)

docs:
	$(RUN) -m docs.gallery
	$(RUN) -m docs.generate

.venv/core: pyproject.toml
	python3 -m venv .venv
	.venv/bin/pip install -q -e '.$(if $(CUDA),[$(CUDA)])'
	touch $@

.venv/test: .venv/core
	.venv/bin/pip install -q -e '.[test]'
	touch $@

.venv/ci: .venv/test
	.venv/bin/pip install -q -e '.[test,ci]'
	touch $@
