#!/bin/sh
# Runs a command, and fails if that changes which files the container's writable folders hold.
set -eu

files() { find /tmp /var/tmp /dev/shm /run /mnt/home -xdev 2>/dev/null | sort; }

before=$(files)
"$@"
if [ "$(files)" != "$before" ]; then
  printf 'left behind:\n%s\n' "$(files)" >&2
  exit 1
fi
