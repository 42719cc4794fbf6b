# PROFILE=dev builds faster, for working on podnet itself.
PROFILE ?= release
CARGO := --locked --profile $(PROFILE)
OUT := $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
WITH_TOOLS := PATH="$$(e2e/cluster/cluster path):$$PATH"

.PHONY: build tools demo test-programs test lint image generate simulate fuzz mutants bench

build:
	cargo build $(CARGO) --workspace --bins

tools:
	e2e/cluster/cluster tools

demo: tools build
	$(OUT)/demo

# Optimising is most of a build. Only the program that clusters run and the simulation need it.
HARNESS := --config profile.$(PROFILE).package.podnet-e2e.opt-level=0
QUICK := $(HARNESS) --config profile.$(PROFILE).package.podnet.opt-level=0

HEAVY := --test simulation --test chart --test promises --test cluster

# Everything is built first, the releases too, so that no cluster has to share the machine with a compiler.
test-programs:
	cargo test $(CARGO) $(HARNESS) --workspace --no-run $(HEAVY)
	for commit in $$(cat e2e/releases); do e2e/released $$commit || exit; done
	cargo test $(CARGO) $(QUICK) --workspace --no-run --tests

test: tools test-programs
	$(WITH_TOOLS) cargo test $(CARGO) $(QUICK) --workspace --no-fail-fast --tests -- --skip schedules_keep
	$(WITH_TOOLS) cargo test $(CARGO) $(HARNESS) --workspace --no-fail-fast $(HEAVY) \
		-- --include-ignored --test-threads=2 --skip real_
	$(WITH_TOOLS) cargo test $(CARGO) $(HARNESS) --workspace --test cluster -- real_ --test-threads=1 \
		$(if $(PODNET_ADDONS),--ignored)

lint: tools
	cargo fmt --check
	cargo check --locked --workspace
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(WITH_TOOLS) shellcheck -x .ci/run charts/render charts/package image/* e2e/released e2e/cluster/* \
		operator/fuzz/run operator/fuzz/rustc
	$(WITH_TOOLS) helm lint --strict charts/podnet --set networkConfig.create=true \
		--set 'networkConfig.spec.podNetwork.cidrs={10.244.0.0/16}'

# The image takes iptables, ipset, nft, ip, conntrack and the CNI plugins from this machine's Debian packages.
PACKED := /usr/sbin/xtables-legacy-multi /usr/sbin/conntrack /usr/sbin/nft /usr/sbin/ipset /usr/bin/ip /usr/lib/cni/ptp /usr/bin/patchelf
image: build $(if $(filter-out $(wildcard $(PACKED)),$(PACKED)),tools)
	image/build $(OUT)/podnet target/podnet-image.tar podnet:dev

generate: tools
	PODNET_GENERATE=1 cargo test $(CARGO) --workspace --test generated
	$(WITH_TOOLS) charts/render >install.yaml

# BENCH="allocator live stock throughput plan detection scale agent large pace soak" chooses among them.
bench: tools build
	cargo bench $(CARGO) --workspace --bench bench -- $(BENCH)

simulate:
	PODNET_SCHEDULES=$(or $(SCHEDULES),10000) cargo test $(CARGO) --workspace --test simulation -- --nocapture schedules

fuzz:
	operator/fuzz/run $(or $(SECONDS_EACH),60) $(CHECKS)

# MUTANTS="--shard 0/10" passes options on.
mutants:
	cargo mutants --version || cargo install --locked cargo-mutants
	PODNET_SCHEDULES=60 cargo mutants --output target $(MUTANTS)
