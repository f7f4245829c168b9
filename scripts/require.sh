#!/usr/bin/env bash
# Usage: require.sh PACKAGE...
# Checks for cargo, and installs those of the named Debian packages that the machine lacks.
set -euo pipefail

# infiniband-diags is in sbin, which is not on an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null
}

# Looks for what a package provides, so that another distribution's packages count too.
provided() {
  case $1 in
    gcc) have cc ;;
    libc6-dev) [[ -e /usr/include/stdio.h ]] ;;
    libibverbs-dev) [[ -e /usr/include/infiniband/verbs.h ]] ;;
    ibverbs-providers) [[ -e /etc/libibverbs.d/rxe.driver ]] ;;
    ibverbs-utils) have ibv_devinfo ;;
    infiniband-diags) have ibstat ;;
    perftest) have ib_write_bw ;;
    ucx-utils) have ucx_perftest ;;
    util-linux) have taskset && have unshare ;;
    *) have "$1" ;;
  esac
}

have cargo || fail "softib is built with Rust, and cargo is not on PATH." \
  "Install Rust from https://rustup.rs, or add ~/.cargo/bin to PATH, then try again."

missing=()
for package in "$@"; do
  provided "$package" || missing+=("$package")
done
((${#missing[@]})) || exit 0

have apt-get || fail "These Debian packages are needed, and there is no apt-get here: ${missing[*]}" \
  "Install your distribution's equivalents, then try again."

# NEEDRESTART_SUSPEND keeps Ubuntu from restarting the machine's services afterwards.
apt=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq -o DPkg::Lock::Timeout=120)
if ((EUID != 0)); then
  have sudo || fail "These packages are needed, and there is no sudo here. As root, run:" \
    "  apt-get update && apt-get install --no-install-recommends ${missing[*]}"
  apt=(sudo "${apt[@]}")
fi

echo "Installing ${missing[*]}" >&2
# One broken source fails the update, yet the packages may well come from another.
"${apt[@]}" update || echo "apt-get update failed; trying with the package lists as they are" >&2
# None of these packages has a service, but rdma-core, which some recommend, starts several.
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
