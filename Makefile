# PROFILE=dev builds faster, for working on podnet itself.
PROFILE ?= release
CARGO := --locked --profile $(PROFILE)
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
OUT := $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
WITH_TOOLS := PATH="$$(e2e/cluster/cluster path):$$PATH"

.PHONY: build tools demo test-programs releases test-quick test lint image generate simulate fuzz mutants bench

build:
	cargo build $(CARGO) --workspace --bins

tools:
	e2e/cluster/cluster tools

# Optimising is most of a build, and three nodes do not need it.
demo: tools
	cargo build --locked --workspace --bins
	$(TARGET)/debug/demo

# Only the program that clusters run and the simulation are optimised.
HARNESS := --config profile.$(PROFILE).package.podnet-e2e.opt-level=0
TEST := $(WITH_TOOLS) cargo test $(CARGO) $(HARNESS) --workspace --no-fail-fast
# The quick tests share the dependencies, and keep their own `podnet` away from the clusters.
QUICK := --config profile.$(PROFILE).package.podnet.opt-level=0 \
	--config 'build.build-dir="$(TARGET)"' --target-dir "$(TARGET)/quick"

# Any other test is a quick one.
SLOW_TESTS := simulation chart promises cluster
ALL_TESTS := $(basename $(notdir $(wildcard */tests/*.rs) $(patsubst %/main.rs,%,$(wildcard */tests/*/main.rs))))

test-quick:
	$(TEST) $(QUICK) --lib $(addprefix --test=,$(filter-out $(SLOW_TESTS),$(ALL_TESTS)))

test-programs:
	$(TEST) --no-run $(addprefix --test=,$(SLOW_TESTS))

releases:
	for commit in $$(cat e2e/releases); do e2e/released $$commit || exit; done

# Everything is built before the first cluster starts, so that none has to compete with a compiler.
# The harness decides how many clusters run at once.
test: test-quick test-programs releases tools
	$(TEST) --test=simulation --test=chart --test=promises -- --include-ignored
	$(TEST) --test=cluster -- --include-ignored --test-threads=100 --skip real_
	$(TEST) --test=cluster -- real_ --test-threads=1 $(if $(PODNET_ADDONS),--ignored)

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

# glibc's AVX-512 routines are slow on the simulation's many empty strings.
simulate:
	GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512VL PODNET_SCHEDULES=$(or $(SCHEDULES),10000) cargo test $(CARGO) \
		--config profile.$(PROFILE).package.podnet.opt-level=3 --workspace --test simulation -- --nocapture schedules

fuzz:
	operator/fuzz/run $(or $(SECONDS_EACH),60) $(CHECKS)

# MUTANTS="--shard 0/10" passes options on.
mutants:
	cargo mutants --version || cargo install --locked cargo-mutants
	PODNET_SCHEDULES=60 cargo mutants --output target $(MUTANTS)
