#!/usr/bin/env bash
# Usage: run.sh SECONDS [TARGET...]
# Fuzzes the named targets, or all, one after another. Inputs that fail are kept in target/fuzz/findings.
set -euo pipefail
cd "$(dirname "$0")"

seconds=$1
shift
targets=("$@")
((${#targets[@]})) || mapfile -t targets < <(basename --suffix=.rs examples/*.rs)

# The instrumentation that libFuzzer needs, which stable Rust has. Naming the platform keeps it out of build scripts.
export RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
-Cllvm-args=-sanitizer-coverage-trace-compares"
platform=$(rustc --print host-tuple)
work=$(realpath --canonicalize-missing ../target/fuzz)
cargo build --locked --features libfuzzer --target "$platform" --target-dir "$work" "${targets[@]/#/--example=}"

failed=()
for target in "${targets[@]}"; do
  mkdir -p "$work/corpus/$target" "$work/findings"
  inputs=("$work/corpus/$target")
  [[ -d seeds/$target ]] && inputs+=("seeds/$target")
  log=$work/$target.log
  if "$work/$platform/debug/examples/$target" -max_total_time="$seconds" -len_control=0 -timeout=60 -rss_limit_mb=1024 \
    -artifact_prefix="$work/findings/$target-" "${inputs[@]}" 2>"$log"; then
    echo "$target: $(tail -n 1 "$log")"
  else
    sed --quiet '/panicked at\|ERROR: libFuzzer/,$p' "$log"
    failed+=("$target")
  fi
done
if ((${#failed[@]})); then
  echo "These found a fault: ${failed[*]}" >&2
  exit 1
fi
