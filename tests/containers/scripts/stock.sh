#!/bin/sh
# Runs the pingpongs and rping, which check their bytes, from node1 to node9 of the fabric that it is on.
set -eu

await() {
  until "$@"; do
    kill -0 "$server"
    sleep 0.02
  done
}

received() { softib exec node9 -- cat /sys/class/infiniband/hca0/ports/1/counters/port_rcv_data; }

pingpong() {
  program=ibv_$1_pingpong size=$2 count=$3 before=$(received)
  shift 3
  softib exec node9 -- "$program" -c -s "$size" -n "$count" "$@" &
  server=$!
  # Port 18515, listening.
  await grep -q ':4853 0*:0000 0A' /proc/self/net/tcp /proc/self/net/tcp6
  softib exec node1 -- "$program" -c -s "$size" -n "$count" "$@" node9
  wait "$server"
  test $((($(received) - before) * 4)) -ge $((size * count))
  echo "passed: $program"
}

# Its buffer is twice a container's lock limit.
pingpong rc 16777216 2
pingpong uc 4096 20 -e
pingpong ud 1024 20
pingpong srq 4096 32

softib exec node9 -- rping -s -V -C 10 &
server=$!
await sh -c "softib log | grep -q 'node9: rdma_cm listens'"
softib exec node1 -- rping -c -V -C 10 -a node9
wait "$server"
echo "passed: rping"
