PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make pins"
NOT_QUICK := browser or containers or deploy or gitea or libraries or oracle or policy or postgres or soak or vectors
ORACLES := tests/senders/oracles/requirements
LIBRARIES := tests/libraries/requirements
CATCH_UP_ORACLES := tests/catch_up/oracles/requirements

.PHONY: setup test demo lint bench soak mutants smoke oracles pins tools lint-stack
.PHONY: deploy-test hosts-test containers-test gitea-test policy-test libraries

setup: $(READY)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.txt uv

$(READY): pyproject.toml requirements.txt src/processor/requirements.txt | $(BIN)/uv
	$(INSTALL) $(BIN)/python --requirement requirements.txt --editable .
	$(INSTALL) $(BIN)/python --requirement src/processor/requirements.txt
	@touch $@

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m "not ($(NOT_QUICK))"

demo: $(READY)
	@$(BIN)/python examples/demo.py

# The three entry points are all named app.py, so mypy takes them one at a time.
lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	for folder in src/*/; do $(BIN)/mypy $$folder || exit; done
	$(BIN)/mypy benchmarks/*.py

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.proof.soak $(ARGS)

mutants: $(READY)
	$(BIN)/python -m tests.proof.mutants $(ARGS)

# Checks a stack that is deployed in your AWS account: make smoke ARGS="--config-env staging"
smoke: $(READY)
	@$(BIN)/python -m tests.deploy.smoke $(ARGS)

pins: | $(BIN)/uv
	$(COMPILE) --output-file requirements.txt --group dev pyproject.toml
	$(COMPILE) --output-file $(ORACLES).txt $(ORACLES).in
	$(COMPILE) --output-file $(CATCH_UP_ORACLES).txt $(CATCH_UP_ORACLES).in
	$(COMPILE) --constraint requirements.txt --output-file $(LIBRARIES).txt $(LIBRARIES).in

# `sam build` calls these.
build-Receiver build-Processor build-Watchdog: build-%: $(READY)
	$(BIN)/python -m webhook_inbox.bundle $* "$(ARTIFACTS_DIR)"

# Each tool pins its own botocore, so each has an environment of its own, on the functions' Python.
RUNTIME = $(shell sed -n 's/^ *Runtime: python//p' template.yaml)
TOOLS := .tools/sam .tools/ministack .tools/checkov
.tools/sam: PACKAGES := aws-sam-cli==1.170.0
.tools/ministack: PACKAGES := ministack==1.5.33 aws-sam-translator==1.115.0 boto3
.tools/checkov: PACKAGES := checkov==3.4.5
.tools/cdk: PACKAGES := "aws-cdk-lib==2.275.*"

tools: $(TOOLS) .tools/oracles .tools/catch-up-oracles .tools/node-oracles .tools/node-policy .tools/libraries

$(TOOLS) .tools/cdk: Makefile | $(READY)
	PYENV_VERSION=$(RUNTIME) $(BIN)/uv venv --quiet --allow-existing --python $(RUNTIME) $@
	$(INSTALL) $@/bin/python $(PACKAGES)
	@touch $@

# The senders' SDKs want other versions than our pins.
.tools/oracles: $(ORACLES).txt
.tools/catch-up-oracles: $(CATCH_UP_ORACLES).txt
.tools/libraries: $(LIBRARIES).txt
.tools/oracles .tools/catch-up-oracles .tools/libraries: | $(READY)
	$(INSTALL) $(BIN)/python --target $@ --requirement $<
	@touch $@

.tools/node-oracles: tests/senders/oracles/package.json
.tools/node-policy: tests/policy/package.json
.tools/node-oracles .tools/node-policy:
	mkdir -p $@ && cp $< $@
	npm install --prefix $@ --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

oracles: .tools/oracles .tools/catch-up-oracles .tools/node-oracles
	PYTHONPATH=$< NODE_PATH=.tools/node-oracles/node_modules $(BIN)/pytest -m oracle tests/senders
	PYTHONPATH=.tools/catch-up-oracles:$< $(BIN)/pytest -m oracle tests/catch_up

lint-stack: .tools/sam .tools/checkov
	SAM_CLI_TELEMETRY=0 .tools/sam/bin/sam validate --lint --region us-east-1
	CKV_SKIP_PACKAGE_UPDATE_CHECK=true .tools/checkov/bin/checkov --file template.yaml \
		--framework cloudformation --skip-download --quiet --compact

deploy-test: .tools/sam .tools/ministack
	$(BIN)/pytest -m "deploy and not hosts"

# Needs a PostgreSQL server at INBOX_TEST_POSTGRES.
libraries: .tools/libraries
	$(BIN)/pytest -m libraries tests/libraries

policy-test: $(READY) .tools/node-policy
	$(BIN)/pytest -n 2 --dist worksteal -m policy tests/policy

# Needs Podman, and root for its network namespace.
containers-test: .tools/sam
	$(BIN)/pytest -m containers

.tools/gitea:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge gitea=1.25

# Needs micromamba.
gitea-test: .tools/gitea $(READY)
	$(BIN)/pytest -m gitea

.tools/tofu:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge \
		opentofu=1.11.5 terraform-provider-aws=6.46.0

# Needs micromamba and Node.js, and downloads about a gigabyte.
hosts-test: .tools/sam .tools/ministack .tools/cdk .tools/tofu
	$(BIN)/pytest -m hosts
