#!/bin/sh
# Stands for your own test in these examples: rping checks the bytes that it moves between two hosts.
set -eu

softib exec node9 -- rping -s -V -C 10 &
server=$!
until softib log | grep -q 'node9: rdma_cm listens'; do
  kill -0 "$server"
  sleep 0.05
done
rping -c -V -C 10 -a node9
wait "$server"
