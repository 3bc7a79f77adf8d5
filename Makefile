# Needs only Python 3.11 or later. `make run ARGS="--port 9000"` passes options on, as does `make test`.
# Node is needed to change the web app, and `make test` checks more with it.

FAST_PYTHON := .tools/python/bin/python
PYTHON ?= $(shell for name in $(FAST_PYTHON) python3.11 python3; do $$name -c '' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/.installed
BUNDLE := src/turnlog/server/static
WEB_MODULES := web/node_modules/.package-lock.json
TEST_MODULES := $(patsubst %/package.json,%/node_modules/.package-lock.json,$(wildcard tests/features/*/package.json))

# The tests start many processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

# Each commit waits for the disk, so the tests' files go in memory if there is room.
IN_MEMORY = $(shell findmnt -nbo AVAIL,OPTIONS /dev/shm 2>/dev/null | awk '$$1 > 4e9 && !/noexec/ { print "TMPDIR=/dev/shm"; exit }')

QUICK_TESTS := tests/core/log tests/util tests/released/test_surface.py tests/server/test_queue.py \
	tests/core/runner/test_answers.py tests/core/tools/test_approvals.py tests/core/tools/test_skipping.py
TEMPORAL := .tools/temporal
NODE := .tools/node

.PHONY: quick generate surface sample-store simulate fuzz bench cluster soak python temporal node run test pytest lint format install web web-check

run: install
	@$(BIN)/turnlog serve --or-demo $(ARGS)

# Several jobs, so that no core is idle during a download or while mypy runs.
test: $(if $(wildcard .venv)$(filter-out file,$(origin PYTHON)),,$(if $(shell command -v micromamba),python))
	@$(MAKE) --no-print-directory --jobs 4 install web-check lint pytest

pytest: install $(if $(shell command -v npm),$(TEST_MODULES))
	$(IN_MEMORY) $(BIN)/pytest -n 3 --dist worksteal $(ARGS)

quick: install
	$(BIN)/ruff check
	$(IN_MEMORY) $(BIN)/pytest -n 2 --dist worksteal -q -k "not postgres and not temporal" $(or $(ARGS),$(QUICK_TESTS))

generate: install $(WEB_MODULES)
	$(BIN)/python -m scripts.reference
	$(BIN)/python -m tests.web.generate

cluster soak: install temporal
	@$(BIN)/python -m scripts.$@ $(ARGS)

# Only the cluster's part needs Temporal.
bench: install $(if $(filter cluster,$(or $(ARGS),cluster)),temporal)
	@$(BIN)/python -m benchmarks $(ARGS)

fuzz: install
	$(BIN)/pytest tests/fuzz/test_parsers.py tests/server/test_openapi.py --hypothesis-profile searching --timeout 0
	@if $(BIN)/python -c 'import atheris' 2>/dev/null; then $(BIN)/python -m tests.fuzz.guided $(ARGS); \
		else echo "For a search that is guided by coverage too: $(BIN)/pip install atheris"; fi

simulate: install
	@$(BIN)/python -m tests.simulation $(ARGS)

surface: install
	@$(BIN)/python -m tests.released.surface

sample-store: install
	@$(BIN)/python -m tests.released.sample

# This build has profile-guided optimization. One without it, such as pyenv's, takes half as long again.
python:
	@[ -x $(FAST_PYTHON) ] || micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/python" --channel conda-forge python=3.11

temporal:
	@command -v temporal >/dev/null || [ -x $(TEMPORAL)/bin/temporal ] \
		|| micromamba create --yes --quiet --prefix "$(CURDIR)/$(TEMPORAL)" --channel conda-forge temporalio-cli \
		|| { echo "Install Temporal's command line, or micromamba to fetch it with."; exit 1; }

# Codex's adapter needs Node 22.15 or later, which has zstd.
node:
	@node -e 'zlib.createZstdDecompress()' 2>/dev/null || [ -x $(NODE)/bin/node ] \
		|| micromamba create --yes --quiet --prefix "$(CURDIR)/$(NODE)" --channel conda-forge nodejs=24 \
		|| { echo "Install Node 22.15 or later, or micromamba to fetch it with."; exit 1; }

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

web: $(WEB_MODULES)
	cd web && npm run --silent build

ifneq ($(shell command -v npm),)
web-check: $(WEB_MODULES)
	cd web && npm run --silent check
	cd web && npm run --silent build -- --outDir dist --logLevel warn
	@diff -rq web/dist $(BUNDLE) || { echo "$(BUNDLE) does not match its source. Run: make web"; exit 1; }
else
web-check:
	@echo "npm is not installed, so the web app's types, lint, unit tests and bundle are not checked."
	@[ -z "$$CI" ] || { echo "In CI that is a failure."; exit 1; }
endif

%/node_modules/.package-lock.json: %/package.json %/package-lock.json
	cd $* && npm ci --silent --no-audit --no-fund

# This lock has OpenCode's programs for Linux alone, and `npm ci` refuses one that lacks any platform's.
tests/features/coding_agents/node_modules/.package-lock.json: tests/features/coding_agents/package.json tests/features/coding_agents/package-lock.json
	cd tests/features/coding_agents && npm install --no-save --silent --no-audit --no-fund

install: $(INSTALLED)

# uv takes a tenth of pip's time. It does not read pip's settings, so it is given pip's index, if one is set.
$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. The first time takes about half a minute."
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	@index=$$($(BIN)/pip config list | sed -n "s/.*\.index-url='\(.*\)'/\1/p" | head -n 1); \
		$(BIN)/uv pip install --quiet --python $(BIN)/python $${index:+--default-index "$$index"} \
		--constraint constraints.txt --editable '.[dev]'
	@touch $@

$(BIN)/pip:
	@$(or $(PYTHON),false) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "turnlog needs Python 3.11 or later. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv
