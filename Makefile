PYTHON ?= python3
SEED ?= 0
BIN := .venv/bin
# Training imports onnxruntime itself.
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint wheel sweep benchmark prior softness samples

demo: .venv/installed  ## Restore a sample, and draw a preview of it.
	$(BIN)/vbdeblur restore sample_images/coffee_motion.png --psf motion:15,30 --preview --overwrite -o demo/
	@echo "Open demo/coffee_motion.preview.png to see before, after and the uncertainty."

test: .venv/installed-dev
	$(BIN)/pytest -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel:  ## Build the wheel, and try it outside the checkout.
	PYTHON="$(PYTHON)" .ci/wheel

sweep: .venv/installed  ## Restore 300 random cases, and list those that fail: make sweep SEED=7
	$(BIN)/python -m vbdeblur.bench.sweep --seed $(SEED)

benchmark: .venv/installed  ## Time everything, or some of it: make benchmark SECTIONS="methods blind"
	$(BIN)/python -m vbdeblur.bench.speed $(SECTIONS)

prior: .venv/installed-train  ## Train the prior that ships in the package again: make prior PHOTOGRAPHS=folder
	$(BIN)/python -m training luma $(PHOTOGRAPHS) --minutes 19.4
	$(BIN)/python -m training chroma $(PHOTOGRAPHS) --minutes 3 --examples 2400 --batch 12

softness: .venv/installed-train  ## Likewise, the classifier of mild blur: make softness PHOTOGRAPHS=folder
	$(BIN)/python -m training.softness $(PHOTOGRAPHS)

samples: .venv/installed  ## Make the pictures in sample_images/ again.
	PATH="$(CURDIR)/$(BIN):$$PATH" sh sample_images/make.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
