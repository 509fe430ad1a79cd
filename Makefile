PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Dependency groups need pip 25.1 or later, or uv.
INSTALL ?= $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
SITE_SOURCES = README.md CONTRIBUTING.md CHANGELOG.md LICENSE configs deploy docs data/sample/README.md

.PHONY: demo test test-fast lint docs bench schema

demo: $(VENV)/.has-base
	$(BIN)/livingness run configs/korea.yaml --overwrite
	@$(BIN)/livingness report out/korea.zarr out/korea.html --overwrite

test: $(VENV)/.has-test
	$(PYTEST)

test-fast: $(VENV)/.has-test
	$(PYTEST) -m "not slow"

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The sources are copied with their paths, so that a relative link resolves both in the repository and in the site.
docs: $(VENV)/.has-docs
	rm -rf build/manual && mkdir -p build/manual
	tar -cf - $(SITE_SOURCES) | tar -xf - -C build/manual
	$(BIN)/zensical build --clean --strict

# make bench [RASTER=my.tif] [ONLY="continent globe"] [REPEATS=1] [WRITE=1]
bench: $(VENV)/.has-bench
	@$(BIN)/python -m benchmarks.headline $(if $(RASTER),--raster "$(RASTER)") $(if $(REPEATS),--repeats $(REPEATS)) \
		$(if $(filter 1,$(WRITE)),--write) $(ONLY)
	$(if $(ONLY)$(RASTER),,@$(BIN)/python -m benchmarks.deployments)

schema: $(VENV)/.has-base
	$(BIN)/livingness schema > configs/job.schema.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) -e . $(if $(filter base,$*),,--group $*)
	@touch $@
