#!/usr/bin/env bash
# Usage: require.sh PACKAGE...
# Checks for cargo, and installs those of the named Debian packages that the machine lacks.
set -euo pipefail

target=$(realpath "$(dirname "$0")/..")/target

# Installing Debian's opensm starts a subnet manager on every real port, then and at each boot, and the
# others bring a server too. So these are unpacked where no service finds them.
services=(opensm prometheus prometheus-node-exporter tgt iperf3 fio)

# infiniband-diags is in sbin, which is not on an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin
for package in "${services[@]}"; do
  PATH=$PATH:$target/$package/usr/sbin:$target/$package/usr/bin
done

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null
}

runs() {
  have "$1" && [[ $(ldd "$(command -v "$1")") != *"not found"* ]]
}

has_module() {
  /usr/bin/python3 -c "import $1" 2>/dev/null
}

finds_mpi_header() {
  "$1" -E -x c - <<<'#include <mpi.h>' &>/dev/null
}

# Looks for what a package provides, so that another distribution's packages count too.
provided() {
  case $1 in
    gcc) have cc ;;
    libc6-dev) [[ -e /usr/include/stdio.h ]] ;;
    libibverbs-dev) [[ -e /usr/include/infiniband/verbs.h ]] ;;
    libibumad-dev) [[ -e /usr/include/infiniband/umad.h ]] ;;
    librdmacm-dev) [[ -e /usr/include/rdma/rdma_cma.h ]] ;;
    libclang-rt-dev) clang -fsanitize=address -o /dev/null -x c - <<<'int main(void) {}' &>/dev/null ;;
    libfabric-bin) have fi_pingpong ;;
    python3-pytest) have pytest-3 ;;
    python3-build) has_module build.env ;;
    python3-setuptools) has_module setuptools ;;
    python3-wheel) has_module wheel ;;
    python3-venv) has_module ensurepip ;;
    tox) has_module tox ;;
    rdmacm-utils) have rping ;;
    default-jdk-headless) have javac ;;
    ibverbs-providers) [[ -e /etc/libibverbs.d/rxe.driver ]] ;;
    ibverbs-utils) have ibv_devinfo ;;
    infiniband-diags) have ibstat ;;
    ibsim-utils) have ibsim ;;
    openmpi-bin) have mpirun.openmpi ;;
    libopenmpi-dev) finds_mpi_header mpicc.openmpi ;;
    mpich) have mpirun.mpich ;;
    libmpich-dev) finds_mpi_header mpicc.mpich ;;
    graphviz) have dot ;;
    ibutils) have ibdmchk ;;
    iproute2) have ip ;;
    opensm | iperf3 | fio) runs "$1" ;;
    tgt) runs tgtd ;;
    iputils-ping) have ping ;;
    netpipe-tcp) have NPtcp ;;
    libiscsi-bin) have iscsi-test-cu ;;
    dapl2-utils) have dtest ;;
    binutils) have readelf ;;
    perftest) have ib_write_bw ;;
    prometheus) have promtool ;;
    procps) have pgrep ;;
    python3-numpy) python3 -c 'import numpy' 2>/dev/null || /usr/bin/python3 -c 'import numpy' 2>/dev/null ;;
    python3-pyverbs) [[ -d /usr/share/doc/rdma-core/tests ]] ;;
    time) [[ -x /usr/bin/time ]] ;;
    ucx-utils) have ucx_perftest ;;
    util-linux) have taskset && have unshare ;;
    *) have "$1" ;;
  esac
}

unpack() {
  rm -rf "${target:?}/$1"
  mkdir -p "$target/$1"
  (cd "$target/$1" && apt-get -qq download "$1")
  dpkg-deb --extract "$target/$1/$1"_*.deb "$target/$1"
}

# Of Prometheus only promtool and the exporter's executable are used, which need no other package.
needs() {
  [[ $1 == prometheus* ]] || dpkg-deb --field "$target/$1/$1"_*.deb Depends
}

have cargo || fail "softib is built with Rust, and cargo is not on PATH." \
  "Install Rust from https://rustup.rs, or add ~/.cargo/bin to PATH, then try again."

missing=()
for package in "$@"; do
  provided "$package" || missing+=("$package")
done
((${#missing[@]})) || exit 0

installable=()
unpackable=()
for package in "${missing[@]}"; do
  if [[ " ${services[*]} " == *" $package "* ]]; then unpackable+=("$package"); else installable+=("$package"); fi
done

have apt-get || fail "These Debian packages are needed, and there is no apt-get here: ${missing[*]}" \
  "Install your distribution's equivalents, then try again."

# NEEDRESTART_SUSPEND keeps Ubuntu from restarting the machine's services afterwards.
apt=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq -o DPkg::Lock::Timeout=120)
if ((EUID != 0)); then
  if ! have sudo; then
    advice=()
    ((${#installable[@]} == 0)) || advice+=("  apt-get install --no-install-recommends ${installable[*]}")
    for package in "${unpackable[@]}"; do
      unpack "$package" || fail "Cannot fetch $package. As root, run apt-get update, then try again." "${advice[@]}"
      provided "$package" || advice+=("  apt-get satisfy --no-install-recommends '$(needs "$package")'")
    done
    ((${#advice[@]})) || exit 0
    fail "These packages are needed, and there is no sudo here. As root, run:" "  apt-get update" "${advice[@]}"
  fi
  apt=(sudo "${apt[@]}")
fi

echo "Installing ${missing[*]}" >&2
# One broken source fails the update, yet the packages may well come from another.
"${apt[@]}" update || echo "apt-get update failed; trying with the package lists as they are" >&2
# None of these packages has a service, but rdma-core, which some recommend, starts several.
"${apt[@]}" install --yes --no-install-recommends "${installable[@]}"
needed=()
for package in "${unpackable[@]}"; do
  unpack "$package"
  mapfile -t -O "${#needed[@]}" needed < <(needs "$package")
done
if ((${#needed[@]})); then
  "${apt[@]}" satisfy --yes --no-install-recommends "${needed[@]}"
fi
