#!/usr/bin/env bash
# Usage: conda-rdma-core.sh PREFIX
# Installs conda-forge's current rdma-core in PREFIX, or brings it up to date.
set -euo pipefail
prefix=${1:?name the folder to install into}

if ! command -v micromamba >/dev/null; then
  echo "conda-forge's rdma-core is installed with micromamba, which is not on PATH." >&2
  echo "Install it as https://mamba.readthedocs.io describes, then try again." >&2
  exit 1
fi

action=create
[[ -d $prefix/conda-meta ]] && action=update

# The root prefix holds the downloads, which would otherwise go to the home folder.
micromamba "$action" --yes --quiet --root-prefix "$(dirname "$prefix")/cache" --prefix "$prefix" \
  --override-channels --channel conda-forge rdma-core
if [[ ! -x $prefix/sbin/ibnetdiscover ]]; then
  echo "$prefix/sbin has no diagnostics, so the tests would use the system's in their place." >&2
  exit 1
fi
basename "$prefix"/conda-meta/rdma-core-*.json .json
