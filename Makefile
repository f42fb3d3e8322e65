# Every target builds the virtual environment that it needs on first use.
PYTHON ?= python3
VENV ?= .venv
PINS ?=
CUDA ?= 13
ARGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
CORE_SOURCES := $(shell find chainer_deconv -name '*.[ch]pp' -o -name '*.inc' -o -name '*.h')
EMULATED := tests/capturing tests/freezing tests/streaming \
  tests/operators/convolution/test_cuda_sweep.py \
  $(addprefix tests/patching/test_,layers.py plans.py training.py) \
  $(filter-out %decoder.py,$(wildcard tests/operators/test_*.py))

.PHONY: demo demo-3d demo-features test test-gpu test-emulated test-tools
.PHONY: test-sanitized test-compilers lint docs benchmark wheel

demo: $(VENV)/has-examples
	$(BIN)/python examples/upscale_photo.py $(ARGS)

demo-3d: $(VENV)/has-examples
	$(BIN)/python examples/upscale_scan.py $(ARGS)

demo-features: $(VENV)/has-examples
	$(BIN)/python examples/visualize_features.py $(ARGS)

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto $(ARGS)

test-gpu: $(VENV)/has-cuda$(CUDA)
	$(BIN)/python -m pytest --gpu -n auto --dist loadgroup $(ARGS)

test-emulated: $(VENV)/has-test
	PYTHONPATH=tests/support/emulator $(BIN)/python -m pytest --gpu -n auto \
	  -W error::pytest.PytestUnraisableExceptionWarning $(EMULATED) $(ARGS)

test-tools: $(VENV)/has-dev
	$(BIN)/python -m pytest -m tools $(ARGS)

test-sanitized: $(VENV)/has-test
	.ci/sanitize $(abspath $(BIN))/python

test-compilers: $(VENV)/has-test
	.ci/compilers $(abspath $(BIN))/python

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

wheel: $(VENV)/has-wheel
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

$(VENV)/has-examples: setup.cfg setup.py $(CORE_SOURCES)
	@echo "1 of 3: installing into $(VENV), and compiling the kernels. That takes about two minutes."
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable '.[examples]' $(PINS)
	@echo "2 of 3: installing Chainer."
	@PIP_QUIET=1 $(BIN)/chainer-deconv install-chainer
	@touch $@
	@echo "3 of 3: running the example."

$(VENV)/has-test: setup.cfg setup.py $(CORE_SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[test]' $(PINS)
	$(BIN)/chainer-deconv install-chainer --with chainercv
	$(BIN)/python -m compileall -q chainer_deconv
	touch $@ $(VENV)/has-examples

$(VENV)/has-%: $(VENV)/has-test
	$(INSTALL) --editable '.[$*]' $(PINS)
	touch $@
