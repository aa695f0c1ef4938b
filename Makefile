PYTHON ?= python3
SEED ?= 0
BIN := .venv/bin
FROM_SCRATCH = --from-scratch --rate 1e-3 --workers 13 --seed $(SEED)

.PHONY: demo test lint wheel sweep benchmark train-check prior fusion samples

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

train-check: .venv/installed-train  ## Train briefly on a CPU, and check the export against PyTorch.
	$(BIN)/python -m training train luma --steps 10 --batch 2 -o build/train-check

prior: .venv/installed-train  ## Train the network from scratch on a GPU, into build/trained: make prior PHOTOGRAPHS=folder
	$(BIN)/python -m training train luma "$(PHOTOGRAPHS)" $(FROM_SCRATCH) --steps 53000 --batch 24 --uses 9 --examples 12000
	$(BIN)/python -m training train chroma "$(PHOTOGRAPHS)" $(FROM_SCRATCH) --steps 15000 --batch 12 --uses 16 --examples 2400

fusion: .venv/installed-train  ## Train the network of --psf auto on a CPU, into build/fusion: make fusion PHOTOGRAPHS=folder
	$(BIN)/python -m training.fusion examples "$(PHOTOGRAPHS)" build/fusion
	$(BIN)/python -m training.fusion fit build/fusion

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
