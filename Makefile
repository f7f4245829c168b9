# Each target first installs the Debian packages that it lacks. Those that have a service, such as OpenSM's,
# are only unpacked, under target.

BUILD_PACKAGES := gcc libc6-dev
DEMO_PACKAGES  := $(BUILD_PACKAGES) ibverbs-providers ibverbs-utils perftest
SM_PACKAGES    := infiniband-diags opensm ibsim-utils python3 python3-numpy
CM_PACKAGES    := librdmacm-dev rdmacm-utils libfabric-bin ucx-utils hostname iproute2
MPI_PACKAGES   := openmpi-bin libopenmpi-dev mpich libmpich-dev
UPPER_LAYERS   := iputils-ping iperf3 netpipe-tcp tgt libiscsi-bin fio dapl2-utils qperf default-jdk-headless
RUNNERS        := cmake python3-pytest sudo tox
DEBUG_TOOLS    := clang libclang-rt-dev valgrind gdb strace
TEST_PACKAGES  := $(DEMO_PACKAGES) $(SM_PACKAGES) $(CM_PACKAGES) $(MPI_PACKAGES) $(RUNNERS) $(DEBUG_TOOLS) \
                  $(UPPER_LAYERS) libibverbs-dev libibumad-dev python3-pyverbs util-linux graphviz tshark \
                  chromium prometheus prometheus-node-exporter curl
BENCH_PACKAGES := $(DEMO_PACKAGES) $(SM_PACKAGES) ucx-utils qperf util-linux time procps ibutils valgrind \
                  rdmacm-utils iperf3 iproute2 openmpi-bin libopenmpi-dev
DIST_PACKAGES  := $(BUILD_PACKAGES) binutils ibverbs-providers dpkg python3-build python3-setuptools python3-wheel
FUZZ_PACKAGES  := $(BUILD_PACKAGES) g++
LINT_PACKAGES  := $(BUILD_PACKAGES) libibverbs-dev libibumad-dev librdmacm-dev libopenmpi-dev shellcheck clang-tidy \
                  clang-format flake8 mypy python3-pytest npm

# These are for guests, and are only unpacked, under target/vm.
GUEST_PACKAGES := kmod nfs-kernel-server nfs-common rpcbind open-iscsi srptools nvme-cli qperf opensm

E2E        := cargo test --workspace --test e2e --
REQUIRE    := scripts/require.sh
VM_FILES   := scripts/vm-files.sh $(GUEST_PACKAGES)
CONDA      := scripts/conda-install.sh
CONDA_RDMA := $(CURDIR)/target/conda/rdma-core

export PATH := $(PATH):/usr/sbin:$(CURDIR)/target/opensm/usr/sbin

# Many tests spend their time waiting for a timer or a peer, so one more runs than there are cores.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 1)))

.PHONY: build dist demo demo-vm test test-page test-vm test-conda test-install soak soak-short bench fuzz lint

# Two targets at once would fight over apt's lock, and spoil the benchmark.
.NOTPARALLEL:

# Builds target/release/softib.
build:
	@$(REQUIRE) $(BUILD_PACKAGES)
	cargo build --release

# A tarball, a Debian package and a wheel, in target/dist. They run where glibc is as new as this machine's.
dist: build
	@$(REQUIRE) $(DIST_PACKAGES)
	scripts/dist.sh target/release/softib target/dist

# Shows a port, then latency and bandwidth between two hosts.
demo:
	@$(REQUIRE) $(DEMO_PACKAGES)
	cargo run --release -- run --require-traffic -- scripts/demo.sh

# Mounts NFS over RDMA between two virtual machines. It unpacks QEMU and a kernel under target/vm.
demo-vm:
	@$(REQUIRE) $(BUILD_PACKAGES) ibverbs-providers infiniband-diags
	@$(VM_FILES)
	cargo build --release
	. target/vm/env && PATH="$(CURDIR)/target/release:$$PATH" softib run --require-traffic -- scripts/demo-vm.sh

# Set SOFTIB_SHARED to a folder that holds fabrics/ to test on real clusters' files too.
test:
	@$(REQUIRE) $(TEST_PACKAGES)
	cargo test --workspace --no-fail-fast

# The page of `softib watch` on large fabrics, and a minute after a fault.
test-page:
	@$(REQUIRE) $(TEST_PACKAGES)
	$(E2E) --ignored watch::page::

# The tests that boot guests. Each guest keeps a core busy.
test-vm:
	@$(REQUIRE) $(TEST_PACKAGES)
	@$(VM_FILES)
	RUST_TEST_THREADS=$$(nproc) $(E2E) --ignored vm::

# The pingpongs, the verbs and rdma_cm tests and the diagnostics again, on conda-forge's current rdma-core.
# Also its MVAPICH and Open MPI. Left out is what only puts softib's own data path in another place or under strain,
# and what needs a program that conda-forge lacks.
ON_CONDA     := stock::pingpong:: verbs:: roce::cases:: roce::stock::the_pingpongs cm::cases::connecting:: \
                ::two_hosts management::
NOT_ON_CONDA := pyverbs:: network:: ordinary_user copies_refused ::one_process ::itself ::one_host deaths:: stops:: \
                senders_killed adders_killed cm::stock::perftest ucx_perftest fi_pingpong failover:: opensm_needs_no_root
test-conda:
	@$(REQUIRE) $(TEST_PACKAGES)
	$(CONDA) rdma-core sbin/ibnetdiscover
	$(CONDA) mvapich bin/mpirun
	$(CONDA) openmpi lib/libucp.so ucx
	$(E2E) --ignored mpi::conda::
	SOFTIB_RDMA_PREFIX="$(CONDA_RDMA)" $(E2E) $(ON_CONDA) $(addprefix --skip ,$(NOT_ON_CONDA))

# `cargo install` from a path and from a git URL, and the packages. Each install takes a release build;
# INSTALLS=git does only the second.
test-install:
	@$(REQUIRE) $(TEST_PACKAGES) $(DIST_PACKAGES) git python3-venv
	$(E2E) --ignored $(if $(INSTALLS),install::from_a_$(INSTALLS),install::)

# The stock programs that connect by address, and MPI, again and again while every core is busy. Then the
# cases that wait out the connection manager's timers, the event loops' long rounds, large fabrics' routes, a
# thousand random faults, takeovers from a slow master, and fifty runs of OpenSHMEM.
ROUNDS := 20
soak:
	@$(MAKE) --no-print-directory soak-short SHORT_ROUNDS=$(ROUNDS)
	$(CONDA) mvapich bin/mpirun
	scripts/soak.sh $(ROUNDS) $(E2E) --quiet --include-ignored mpi::results::open_mpi mpi::conda::mvapich_validates
	$(E2E) --ignored cm::
	$(E2E) --ignored channels::no_loop plan:: faults:: management::takeover mpi::openshmem::

SHORT_ROUNDS := 1
SOAKED_TESTS := $(foreach program,rping ucmatose udaddy mckey rdma_server cmtime perftest fi_pingpong ucx_perftest \
                  other_ways_to_connect rsockets,cm::stock::$(program)::two_hosts)
soak-short:
	@$(REQUIRE) $(TEST_PACKAGES)
	cargo test --workspace --test e2e --no-run
	scripts/soak.sh $(SHORT_ROUNDS) $(E2E) --quiet $(SOAKED_TESTS)

# `make bench ROWS="send_lat write_bw"` runs only the rows whose names contain one of the words.
# The rows on real clusters and beside OpenSM need the shared folder, found as .ci/run finds it.
OSU_ROWS := osu_latency_shm osu_bw_shm osu_latency_tcp osu_bw_tcp
VM_ROWS  := vm_boot vm_write_bw vm_nvme
bench: export SOFTIB_SHARED ?= $(realpath ../shared)
bench:
	@$(REQUIRE) $(BENCH_PACKAGES)
	$(if $(strip $(foreach word,$(or $(ROWS),osu),$(findstring $(word),$(OSU_ROWS)))),$(CONDA) mvapich bin/mpirun)
	$(if $(strip $(foreach word,$(or $(ROWS),vm),$(findstring $(word),$(VM_ROWS)))),$(VM_FILES))
	cargo bench --bench ratios -- $(ROWS)

# `make fuzz TARGETS="fabric traffic" FUZZ_SECONDS=600` runs only those, and each for that long.
FUZZ_SECONDS ?= 180
fuzz:
	@$(REQUIRE) $(FUZZ_PACKAGES)
	fuzz/run.sh $(FUZZ_SECONDS) $(TARGETS)

PYTHON_FILES = $(shell find examples python tests -name '*.py' -not -path '*/.*')
JS_TOOLS    := .ci/js/node_modules/.bin
TOKIO_LOOP  := --manifest-path tests/channels/tokio/Cargo.toml
FUZZ        := --manifest-path fuzz/Cargo.toml

# Clippy runs nothing, so any file will do for the embedded library.
lint:
	@$(REQUIRE) $(LINT_PACKAGES)
	cargo fmt --all --check
	SOFTIB_PREBUILT_PRELOAD=Cargo.toml cargo clippy --workspace --all-targets -- -D warnings
	cargo fmt $(TOKIO_LOOP) --check
	cargo clippy $(TOKIO_LOOP) --examples --locked --target-dir target/tmp/tokio-loop -- -D warnings
	cargo fmt $(FUZZ) --check
	cargo clippy $(FUZZ) --lib --examples --locked --target-dir target -- -D warnings
	flake8 --max-line-length 110 $(PYTHON_FILES)
	mypy --strict --cache-dir target/mypy $(PYTHON_FILES)
	npm ci --silent --ignore-scripts --prefix .ci/js
	$(JS_TOOLS)/eslint --config .ci/js/eslint.config.mjs crates/watch/page/*.js
	$(JS_TOOLS)/tsc --noEmit --strict --allowJs --checkJs --target es2022 --module es2022 crates/watch/page/*.[jt]s
	shellcheck .ci/run fuzz/run.sh scripts/*.sh examples/*.sh tests/mpi/decoys/ssh tests/containers/scripts/*.sh tests/vm/scripts/*.sh
	find tests benches examples/*.c -name '*.[ch]' | xargs clang-format --style=file:.ci/clang-format.yml --dry-run -Werror
	find tests benches examples/*.c -name '*.c' | xargs -P "$$(nproc)" -I FILE clang-tidy --quiet --config-file=.ci/clang-tidy.yml FILE -- \
		-std=gnu11 -D_GNU_SOURCE -fno-caret-diagnostics $$(mpicc.openmpi --showme:compile)
