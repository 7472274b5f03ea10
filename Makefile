PYTHON ?= python3
OUT ?= runs/quick
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test test-slow lint format bench

# Trains all three stages from scratch, then evaluates them and records a video of the student.
run: $(INSTALLED)
	$(BIN)/omniloco train all --config quick --out $(OUT) --resume
	$(BIN)/omniloco eval $(OUT)/blind $(OUT)/teacher $(OUT)/student \
		--terrain flat low step flight --episodes 50 --out $(OUT)/report
	$(BIN)/omniloco play $(OUT)/student --terrain low --video $(OUT)/report/student.mp4

test: $(INSTALLED)
	$(BIN)/pytest -q -m 'not slow' --numprocesses 2 --dist worksteal

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: $(INSTALLED)
	$(BIN)/omniloco bench

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
