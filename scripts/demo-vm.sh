#!/usr/bin/env bash
# Mounts NFS over RDMA between two virtual machines on different leaves. Run it under `softib run`.
set -euo pipefail

serve() {
  mkdir -p /run/export /var/lib/nfs
  touch /etc/exports /var/lib/nfs/etab /var/lib/nfs/rmtab
  mount -t tmpfs none /run/export
  modprobe -a nfsd rpcrdma
  mount -t nfsd none /proc/fs/nfsd
  exportfs -o rw,fsid=0,insecure,no_root_squash '*:/run/export'
  rpc.mountd --no-nfs-version 3
  rpc.nfsd --no-nfs-version 3 --rdma=20049 2
  # The first write would otherwise wait 90 s, for clients of an earlier boot.
  echo Y >/proc/fs/nfsd/v4_end_grace
  echo "node9 serves NFS, on Linux $(uname -r)"
  touch "$1/serving"
  exec sleep infinity
}

use() {
  modprobe -a nfsv4 rpcrdma
  ibstat
  until [[ -e $1/serving ]]; do sleep 0.2; done
  mkdir /run/nfs
  mount -t nfs -o vers=4.2,proto=rdma,port=20049 node9:/ /run/nfs
  grep /run/nfs /proc/mounts
  head -c 32M /dev/urandom >/run/data
  dd if=/run/data of=/run/nfs/data bs=1M oflag=direct status=none
  dd if=/run/nfs/data bs=1M iflag=direct status=none | cmp - /run/data
  echo "node1 wrote 32 MiB to node9 by NFS over RDMA, and read the same bytes back"
}

if (($#)); then
  "$@"
  exit
fi

folder=$(mktemp -d)
echo "Booting guests on node1 and node9"
softib vm node9 --write "$folder" -- "$0" serve "$folder" </dev/null &
server=$!
softib vm node1 --write "$folder" -- "$0" use "$folder" </dev/null &
client=$!
trap 'kill "$server" "$client" 2>/dev/null || true; wait; rm -r "$folder"' EXIT
# The server ends first only if it fails.
wait -n "$server" "$client"
softib path node1 node9
