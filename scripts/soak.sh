#!/usr/bin/env bash
# Usage: soak.sh ROUNDS COMMAND...
# Runs a command so many times while every core is kept busy, and stops at its first failure.
set -euo pipefail

if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: soak.sh ROUNDS COMMAND..., where ROUNDS is 1 or more" >&2
  exit 2
fi
rounds=$1
shift

# Each loop watches this script, so none outlives it even if it is killed.
for ((core = 0; core < $(nproc); core++)); do
  while kill -0 $$ 2>/dev/null; do :; done &
done

for ((round = 1; round <= rounds; round++)); do
  started=$SECONDS
  if ! "$@"; then
    echo "Round $round of $rounds failed." >&2
    exit 1
  fi
  echo "Round $round of $rounds passed in $((SECONDS - started)) s."
done
