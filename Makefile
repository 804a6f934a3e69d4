PYTHON ?= python3
CONFIG ?= configs/exp-half-normal.yaml
DIR ?= configs
OUT ?= results

VENV := .venv
BIN := $(VENV)/bin
comma := ,
# One install serves all the goals, so that none runs while another installs.
EXTRAS := $(if $(filter test lint,$(MAKECMDGOALS)),-dev)$(if $(filter bench,$(MAKECMDGOALS)),-bench)
READY := $(VENV)/.ready$(EXTRAS)
# Asked before .venv is made, and of a .venv that is there: one that fails is made again.
CHECK_PYTHON := import sys; sys.version_info >= (3, 11) or sys.exit( \
	"taylorfit needs Python 3.11 or later, not %d.%d: name one, as in make PYTHON=python3.12" % sys.version_info[:2])

.PHONY: run sweep experiments bench test lint

# A config with an objective is for `descent`.
taylorfit = $(BIN)/taylorfit $$(grep -Eqs '(^|[{"])objective"? *:' "$1" && echo descent || echo run) "$1" --out "$(OUT)" $(ARGS)

run: $(READY)
	@$(call taylorfit,$(CONFIG))

experiments: $(READY)
	$(BIN)/python experiments/remake.py

bench: $(READY)
	$(BIN)/python experiments/benchmarks/run.py

test: $(READY)
	$(BIN)/python -m pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml
	@echo "Setting up $(VENV)" >&2
	@$(BIN)/python -c '$(CHECK_PYTHON)' 2>/dev/null || \
		{ $(PYTHON) -c '$(CHECK_PYTHON)' && $(PYTHON) -m venv --clear $(VENV); }
	@test -x $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip >&2
	@$(BIN)/python -m pip install -q --disable-pip-version-check -e ".$(if $(EXTRAS),[$(subst -,$(comma),$(EXTRAS:-%=%))])" >&2
	@$(BIN)/python -m compileall -q cli
	@touch $(VENV)/.ready $@

# Each config has a stamp, and beside it the rules that `--depfile` wrote: what the run read and where it went.
# Make splits names at spaces, so a stamp's name has ^ in their place.
ifneq ($(filter sweep,$(MAKECMDGOALS)),)
MAKEFLAGS += --keep-going $(if $(filter output-sync,$(.FEATURES)),--output-sync=target)
space := $() $()
STAMPS := build/sweep/$(firstword $(shell echo "$(DIR)" "$(OUT)" $(ARGS) | cksum))
DONE := $(patsubst %,$(STAMPS)/%.done,$(shell ls "$(DIR)" | grep -iE '\.(ya?ml|json)$$' | tr ' ' '^'))

sweep: $(DONE)
	$(if $(DONE),,$(error $(DIR) holds no .yaml, .yml or .json config))

$(STAMPS)/%.done: | $(READY)
	@mkdir -p $(@D) && rm -f "$@" && touch "$@.started"
	@$(call taylorfit,$(DIR)/$(subst ^,$(space),$*)) --depfile "$@.d"
	@mv "$@.started" "$@"

-include $(wildcard $(STAMPS)/*.d)
endif
