# Each target first installs the Debian packages that it lacks. Those that have a service, such as OpenSM's,
# are only unpacked, under target.

BUILD_PACKAGES := gcc libc6-dev
DEMO_PACKAGES  := $(BUILD_PACKAGES) ibverbs-providers ibverbs-utils perftest
SM_PACKAGES    := infiniband-diags opensm ibsim-utils python3 python3-numpy
CM_PACKAGES    := librdmacm-dev rdmacm-utils libfabric-bin ucx-utils hostname iproute2
MPI_PACKAGES   := openmpi-bin libopenmpi-dev mpich libmpich-dev
UPPER_LAYERS   := iputils-ping iperf3 netpipe-tcp tgt libiscsi-bin fio dapl2-utils
RUNNERS        := cmake python3-pytest sudo tox
DEBUG_TOOLS    := clang libclang-rt-dev valgrind gdb strace
TEST_PACKAGES  := $(DEMO_PACKAGES) $(SM_PACKAGES) $(CM_PACKAGES) $(MPI_PACKAGES) $(RUNNERS) $(DEBUG_TOOLS) \
                  $(UPPER_LAYERS) libibverbs-dev libibumad-dev python3-pyverbs util-linux graphviz tshark \
                  chromium prometheus curl
BENCH_PACKAGES := $(DEMO_PACKAGES) $(SM_PACKAGES) ucx-utils qperf util-linux time procps ibutils valgrind \
                  rdmacm-utils iperf3 iproute2
DIST_PACKAGES  := $(BUILD_PACKAGES) binutils ibverbs-providers dpkg
LINT_PACKAGES  := $(BUILD_PACKAGES) libibverbs-dev libibumad-dev librdmacm-dev libopenmpi-dev shellcheck clang-tidy \
                  flake8 mypy npm

REQUIRE    := scripts/require.sh
CONDA      := scripts/conda-install.sh
CONDA_RDMA := $(CURDIR)/target/conda/rdma-core

export PATH := $(PATH):/usr/sbin:$(CURDIR)/target/opensm/usr/sbin

.PHONY: build dist demo test test-conda test-install soak soak-short bench lint

# Two targets at once would fight over apt's lock, and spoil the benchmark.
.NOTPARALLEL:

# Builds target/release/softib.
build:
	@$(REQUIRE) $(BUILD_PACKAGES)
	cargo build --release

# A tarball and a Debian package, in target/dist. They run where glibc is as new as this machine's.
dist: build
	@$(REQUIRE) $(DIST_PACKAGES)
	scripts/dist.sh target/release/softib target/dist

# Shows a port, then latency and bandwidth between two hosts.
demo:
	@$(REQUIRE) $(DEMO_PACKAGES)
	cargo run --release -- run --require-traffic -- scripts/demo.sh

# Set SOFTIB_SHARED to a folder that holds fabrics/ to test on real clusters' files too.
test:
	@$(REQUIRE) $(TEST_PACKAGES)
	cargo test --workspace --no-fail-fast

# The pingpongs, the verbs and rdma_cm tests and the diagnostics again, on conda-forge's current rdma-core.
# Also its MVAPICH and Open MPI.
test-conda:
	@$(REQUIRE) $(TEST_PACKAGES)
	$(CONDA) rdma-core sbin/ibnetdiscover
	$(CONDA) mvapich bin/mpirun
	$(CONDA) openmpi lib/libucp.so ucx
	cargo test --workspace --test mpi -- --ignored conda::
	SOFTIB_RDMA_PREFIX="$(CONDA_RDMA)" cargo test --workspace --test stock -- pingpong:: --skip ordinary_user
	SOFTIB_RDMA_PREFIX="$(CONDA_RDMA)" cargo test --workspace --test verbs
	SOFTIB_RDMA_PREFIX="$(CONDA_RDMA)" cargo test --workspace --test roce -- cases:: pingpongs
	SOFTIB_RDMA_PREFIX="$(CONDA_RDMA)" cargo test --workspace --test cm -- two_hosts connecting:: \
		--skip perftest --skip fi_pingpong
	SOFTIB_RDMA_PREFIX="$(CONDA_RDMA)" cargo test --workspace --test management -- \
		--skip failover:: --skip opensm_needs_no_root

# `cargo install` from a path and from a git URL, and the packages. Each install takes a release build;
# INSTALLS=git does only the second.
test-install:
	@$(REQUIRE) $(TEST_PACKAGES) $(DIST_PACKAGES) git
	cargo test --workspace --test cli -- --ignored $(if $(INSTALLS),install::from_a_$(INSTALLS),install::)

# The stock programs that connect by address, and MPI, again and again while every core is busy. Then the
# cases that wait out the connection manager's timers, the event loops' long rounds, large fabrics' routes, and
# a thousand random faults.
ROUNDS := 20
soak:
	@$(MAKE) --no-print-directory soak-short SHORT_ROUNDS=$(ROUNDS)
	$(CONDA) mvapich bin/mpirun
	scripts/soak.sh $(ROUNDS) cargo test --quiet --workspace --test mpi -- --include-ignored \
		results::open_mpi conda::mvapich_validates
	cargo test --workspace --test cm -- --ignored --test-threads 3
	cargo test --workspace --test channels -- --ignored
	cargo test --workspace --test plan -- --ignored
	cargo test --workspace --test faults -- --ignored

SHORT_ROUNDS := 1
SOAKED_TESTS := cargo test --quiet --workspace --test cm
soak-short:
	@$(REQUIRE) $(TEST_PACKAGES)
	$(SOAKED_TESTS) --no-run
	scripts/soak.sh $(SHORT_ROUNDS) $(SOAKED_TESTS) -- ::two_hosts

# `make bench ROWS="send_lat write_bw"` runs only the rows whose names contain one of the words.
# The rows on real clusters and beside OpenSM need the shared folder, found as .ci/run finds it.
bench: export SOFTIB_SHARED ?= $(realpath ../shared)
bench:
	@$(REQUIRE) $(BENCH_PACKAGES)
	$(if $(or $(findstring osu,$(ROWS)),$(if $(ROWS),,all)),$(CONDA) mvapich bin/mpirun)
	cargo bench --bench ratios -- $(ROWS)

PYTHON_FILES = $(shell find examples tests -name '*.py' -not -path '*/.*')
JS_TOOLS    := .ci/js/node_modules/.bin
TOKIO_LOOP  := --manifest-path tests/channels/tokio/Cargo.toml

# Clippy runs nothing, so any file will do for the embedded library.
lint:
	@$(REQUIRE) $(LINT_PACKAGES)
	cargo fmt --all --check
	SOFTIB_PREBUILT_PRELOAD=Cargo.toml cargo clippy --workspace --all-targets -- -D warnings
	cargo fmt $(TOKIO_LOOP) --check
	cargo clippy $(TOKIO_LOOP) --examples --locked --target-dir target/tmp/tokio-loop -- -D warnings
	flake8 --max-line-length 110 $(PYTHON_FILES)
	mypy --strict --cache-dir target/mypy $(PYTHON_FILES)
	npm ci --silent --ignore-scripts --prefix .ci/js
	$(JS_TOOLS)/eslint --config .ci/js/eslint.config.mjs crates/watch/page/*.js
	$(JS_TOOLS)/tsc --noEmit --strict --allowJs --checkJs --target es2022 --module es2022 crates/watch/page/*.[jt]s
	shellcheck .ci/run scripts/*.sh examples/*.sh tests/mpi/decoys/ssh tests/containers/scripts/*.sh
	find tests benches -name '*.c' | xargs -P "$$(nproc)" -I FILE clang-tidy --quiet --config-file=.ci/clang-tidy.yml FILE -- \
		-std=gnu11 -D_GNU_SOURCE -fno-caret-diagnostics $$(mpicc.openmpi --showme:compile)
