PYTHON ?= $(shell python3.11 -c "" 2>/dev/null && echo python3.11 || echo python3)
BIN := $(CURDIR)/.venv/bin
PYTEST := "$(BIN)/pytest" -q --numprocesses auto --maxprocesses 4 --dist worksteal
export PATH := $(BIN):$(PATH)

.PHONY: install demo test test-system test-lowest test-gpu lint bench

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: .venv/.installed
	"$(BIN)/python" examples/demo.py

test: .venv/.installed-dev
	$(PYTEST) -m "not system"

# A third worker fills the time in which the others wait for servers.
test-system: .venv/.installed-dev
	$(PYTEST) --numprocesses 3 -m system --durations=15

# The engines' tests on the oldest transformers, which is laid over the installed one.
test-lowest: .venv/.installed-dev
	rm -rf .venv/lowest
	"$(BIN)/pip" install --quiet --no-deps --target .venv/lowest \
		$$("$(BIN)/python" .ci/lowest.py transformers huggingface-hub tokenizers safetensors accelerate)
	PYTHONPATH=.venv/lowest PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$(BIN)/pytest" -q -m "not system" tests/models

# Each model is built from its config, with random weights. With HF_HUB_OFFLINE=1 it uses the files that are here.
GPU_MODELS ?= $(or $(wildcard ../shared/data/model-configs/*-8B-*),Qwen/Qwen3-VL-8B-Instruct OpenGVLab/InternVL3_5-8B-HF)
test-gpu: .venv/.installed-dev
	$(PYTEST) -m "not system" tests/models tests/hooks tests/test_designs.py tests/flows/test_pointed.py
	for model in $(GPU_MODELS); do "$(BIN)/python" -m benchmarks --model $$model --random-weights --repeats 1 --batched-only || exit; done

lint: .venv/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# steering-vectors asks for transformers 4, but the part that is timed runs on 5.
# With VECTORS and a COCO file as LABELS, it also names boxes beside the peers.
bench: .venv/.installed
	"$(BIN)/pip" install --quiet --no-deps steering-vectors==0.12.2 openvino==2026.5.1
	"$(BIN)/python" -m benchmarks
	"$(BIN)/python" -m benchmarks.looks
	$(if $(VECTORS),"$(BIN)/python" -m benchmarks.peers "$(VECTORS)" "$(LABELS)")
