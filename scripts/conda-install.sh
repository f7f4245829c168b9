#!/usr/bin/env bash
# Usage: conda-install.sh PACKAGE FILE [PACKAGE...]
# Installs conda-forge's current PACKAGE in target/conda/PACKAGE, or brings it up to date. Further packages
# go beside it. FILE must then be there, or the tests might use the system's in its place.
set -euo pipefail
package=${1:?name a package}
file=${2:?name a file that it holds}
shift 2
folder=$(realpath "$(dirname "$0")/..")/target/conda
prefix=$folder/$package

if ! command -v micromamba >/dev/null; then
  echo "conda-forge's $package is installed with micromamba, which is not on PATH." >&2
  echo "Install it as https://mamba.readthedocs.io describes, then try again." >&2
  exit 1
fi

action=create
[[ -d $prefix/conda-meta ]] && action=update

# The root prefix holds the downloads, which would otherwise go to the home folder.
micromamba "$action" --yes --quiet --root-prefix "$folder/cache" --prefix "$prefix" \
  --override-channels --channel conda-forge "$package" "$@"
if [[ ! -e $prefix/$file ]]; then
  echo "conda-forge's $package has no $file, which the tests need." >&2
  exit 1
fi
basename "$prefix/conda-meta/$package"-[0-9]*.json .json
