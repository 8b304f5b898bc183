# Each target sets up what it needs: Python packages in .venv, at the versions in constraints.txt.
# .venv runs the Python in .python-version. PYTHON=PATH names an interpreter that is not found otherwise.

BIN := $(CURDIR)/.venv/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint constraints.txt
PYTEST := "$(BIN)/pytest" tests --ignore tests/cluster
DEMO := build/demo
SYNTHETIC := $(DEMO)/synthetic

.PHONY: help demo picture test test-integration test-cluster test-long test-gpu gpu lint bench bench-readers bench-scale bench-service bench-interfaces bench-families bench-operator bench-cluster accuracy services constraints venv
.NOTPARALLEL:
.DELETE_ON_ERROR:

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-17s %s\n", $$1, $$2}' Makefile

demo: .venv/made-plain $(SYNTHETIC)/live.pcap ## Train a detector on synthetic traffic, and print its alerts
	"$(BIN)/idscore" train --out $(DEMO)/model \
	  $(foreach label,benign beacon brute-force port-scan sql-injection,$(label)=$(SYNTHETIC)/train/$(label).pcap)
	"$(BIN)/idscore" detect $(DEMO)/model $(SYNTHETIC)/live.pcap

picture: demo ## Remake the README's picture of the demo's report. Needs chromium, and as root ARGS=--no-sandbox
	chromium --headless --hide-scrollbars --window-size=1160,1182 --screenshot=docs/report.png $(ARGS) \
	  "file://$(CURDIR)/$(DEMO)/model/report.html"

test: .venv/made-dev ## The tests that need only Python. Every test target takes ARGS for pytest
	$(PYTEST) -m "not (public_data or services or long or gpu)" $(ARGS)

test-integration: .venv/made-dev services ## Tests on MinIO, Azurite, Spark, tshark and the public data in ../shared
	$(PYTEST) -m "(public_data or services) and not (long or gpu)" $(ARGS)

test-cluster: .venv/made-dev ## Build the images, and test on a real Kubernetes node. Needs root
	PYTHON="$(BIN)/python" tests/cluster/run $(ARGS)

test-long: .venv/made-dev services ## Soak, fuzz, kill-loop and scale runs
	$(PYTEST) -m "long and not gpu" $(ARGS)

test-gpu: .venv/made-dev ## The CUDA tests
	$(PYTEST) -m gpu -rs $(ARGS)

gpu: test-gpu ## The CUDA tests, then training beside a plain PyTorch loop
	"$(BIN)/python" -m benchmarks.gpu

lint: .venv/made-dev ## Style, types and the direction of imports
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --cache-dir .imports_cache

bench: .venv/made-bench ## Time idscore beside its peers. For a quick look: ARGS="--size 0.1"
	.ci/install argus java
	"$(BIN)/python" -m benchmarks $(ARGS)

bench-readers: .venv/made-plain ## Time each reader and writer, on a small and a large input
	"$(BIN)/python" -m benchmarks.readers $(ARGS)

bench-scale: .venv/made-dev ## Build a detector from 1.4 million flows, here and on Spark. A tenth: ARGS="--size 0.1"
	.ci/install java
	"$(BIN)/python" -m benchmarks.scale $(ARGS)

bench-service: .venv/made-bench ## Time the service: HTTP scoring, and following a folder
	"$(BIN)/python" -m benchmarks.service $(ARGS)

bench-interfaces: .venv/made-dev ## Time scoring by command, Python, HTTP and a followed folder, at three sizes
	"$(BIN)/python" -m benchmarks.interfaces $(ARGS)

bench-families: .venv/made-bench ## Time each kind of model and of feature selection, at two sizes
	"$(BIN)/python" -m benchmarks.families $(ARGS)

bench-operator: .venv/made-dev ## The operator with 100 tenants. Needs root. A quick look: ARGS="--size 0.1 --idle 20"
	tests/cluster/testbed/cluster install
	"$(BIN)/python" -m benchmarks.operator_scale $(ARGS)

bench-cluster: .venv/made-dev ## Time a pipeline on a real Kubernetes node. Needs root. ARGS="--size 0.1 --engine spark"
	PYTHON="$(BIN)/python" tests/cluster/on-node "$(BIN)/python" -m benchmarks.cluster $(ARGS)

accuracy: .venv/made-bench ## Rewrite the tables of docs/accuracy.md. Needs a GPU to end soon
	"$(BIN)/python" -m benchmarks.accuracy $(ARGS)

services: ## Install MinIO, Azurite, curl, tshark, Java, helm, kustomize and promtool, where they are missing
	.ci/install minio azurite curl tshark java helm kustomize promtool

constraints: .venv/made-dev .venv/made-bench ## Pin the versions that .venv now holds
	"$(BIN)/python" -m pip freeze --all --exclude-editable > .venv/frozen
	{ head -n 1 constraints.txt; sed 's/+.*//' .venv/frozen; } > .venv/constraints
	mv .venv/constraints constraints.txt

$(SYNTHETIC)/live.pcap: $(wildcard idscore/synthetic/*.py) | .venv/made-plain
	"$(BIN)/python" -m idscore.synthetic $(SYNTHETIC)

# Phony, so that every target checks the Python version of an existing .venv.
venv:
	@.ci/create-venv

# Dependency groups need pip 25.1, so pip itself comes first.
.venv/made-pip: constraints.txt | venv
	$(INSTALL) pip
	@touch $@

.venv/made-plain: PACKAGES := --editable .
.venv/made-dev: PACKAGES := --editable ".[all]" --group dev
.venv/made-bench: PACKAGES := --editable ".[spark]" --group bench
.venv/made-plain .venv/made-dev .venv/made-bench: pyproject.toml .venv/made-pip
	$(INSTALL) $(PACKAGES)
	@touch $@
