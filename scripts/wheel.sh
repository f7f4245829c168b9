#!/usr/bin/env bash
# Usage: wheel.sh PROGRAM GLIBC FOLDER
# Packs a built softib, which needs that version of glibc, as a Python wheel in FOLDER. Prints the wheel's path.
set -euo pipefail
umask 022

checkout=$(realpath "$(dirname "$0")/..")
program=$(realpath "$1")
mkdir -p "$3"
folder=$(realpath "$3")
work=$(mktemp -d "$folder/.wheel-XXXXXX")
trap 'rm -rf "$work"' EXIT

install -m 644 -t "$work" "$checkout"/{python/pyproject.toml,LICENSE-APACHE,LICENSE-MIT}
install -D -m 644 -t "$work/softib" "$checkout"/python/softib/{*.py,py.typed}
install -D --strip "$program" "$work/bin/softib"
"$program" --version | cut -d ' ' -f 2 >"$work/VERSION"

# Debian's packages are for its own Python, which need not be the first on PATH.
python=/usr/bin/python3
"$python" -c 'import build.env' 2>/dev/null || python=python3
IFS=. read -r major minor _ <<<"$2"
platform=manylinux_${major}_${minor}_$(uname -m)
if ! "$python" -m build --wheel --no-isolation "-C--build-option=--plat-name=$platform" "$work" &>"$work/log"; then
  cat "$work/log" >&2
  exit 1
fi

wheel=$(basename "$work"/dist/*.whl)
mv "$work/dist/$wheel" "$folder"
echo "$folder/$wheel"
