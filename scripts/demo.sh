#!/usr/bin/env bash
# Usage: softib run -- scripts/demo.sh
# Shows stock RDMA programs on the default fabric, where node1 and node9 are on different leaves.
set -euo pipefail

heading() {
  printf '\n== %s\n' "$1"
}

# Whether a TCP socket has the local port $1, in the state $2 if one is given (0A is LISTEN).
port_in_use() {
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ ${2-}" /proc/net/tcp /proc/net/tcp6
}

# Runs a perftest program's server on node9 and its client on node1, and prints the client's report.
perftest() {
  local port=$((20000 + RANDOM % 10000))
  while port_in_use "$port"; do port=$((port + 1)); done

  # -F: the figures stand even if the processor's clock rate varies.
  softib exec node9 -- "$@" -F -p "$port" >/dev/null &
  local server=$!
  until port_in_use "$port" 0A; do
    kill -0 "$server" 2>/dev/null || break
    sleep 0.02
  done
  softib exec node1 -- "$@" -F -p "$port" 127.0.0.1
  wait "$server"
}

heading "The fabric"
softib status

heading "node1's adapter"
softib exec node1 -- ibv_devinfo

heading "Latency from node1 to node9, across three switches"
perftest ib_send_lat -n 20000

heading "Bandwidth from node1 to node9"
perftest ib_write_bw -s 1M -n 2000

heading "The ports that carried it"
softib counters
