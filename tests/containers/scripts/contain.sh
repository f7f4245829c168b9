#!/bin/sh
# Usage: contain.sh STAGE LIMITS FILE... -- COMMAND...
# Turns the new user, mount, process and network namespaces that it runs in into a container with the
# LIMITS, proves that each holds, and becomes the command. The FILEs are on its PATH.
set -eu
stage=$1 limits=$2
shift 2

has() { case " $limits " in *" $1 "*) ;; *) return 1 ;; esac }
refused() { if "$@" 2>/dev/null; then echo "contain.sh: '$*' was allowed" >&2; exit 99; fi; }

ip link set lo up
odd=.
if has long_paths; then
  part=$(printf '%0240d' 0)
  odd=$part/$part/$part/$part/$part/$part/$part/$part
fi
if has odd_paths; then odd="$odd/My Files: \$LIB"; fi

# The checkout may be under a folder that is about to be covered.
mount -t tmpfs stage "$stage"
mkdir -p "$stage/bin" "$stage/$odd" "$stage/home"
while [ "$1" != -- ]; do
  place=$stage/bin/${1##*/}
  if [ "${1##*/}" = softib ]; then
    ln -s "../$odd/softib" "$place"
    place=$stage/$odd/softib
  fi
  : >"$place"
  mount --bind "$1" "$place"
  shift
done
shift
mount --rbind "$stage" /mnt
cd "/mnt/$odd"
unset XDG_RUNTIME_DIR TMPDIR SOFTIB_RUNTIME_DIR SOFTIB_FABRIC
export PATH="/mnt/bin:/usr/sbin:/usr/bin:/sbin:/bin" HOME=/mnt/home

options=mode=1777
if has noexec; then options=$options,noexec; fi
for folder in /tmp /var/tmp /run; do mount -t tmpfs -o "$options" none "$folder"; done
if has small_shm; then options=$options,size=64m; fi
mount -t tmpfs -o "$options" none /dev/shm
if [ "$odd" != . ]; then
  export TMPDIR="/tmp/$odd"
  mkdir -p "$TMPDIR"
fi
if has runtime_dir; then
  export XDG_RUNTIME_DIR=/run/user
  mkdir -m 700 "$XDG_RUNTIME_DIR"
fi

if has noexec; then
  for folder in "${TMPDIR:-/tmp}" /var/tmp /run /dev/shm; do
    cp /bin/true "$folder/true"
    refused "$folder/true"
    rm "$folder/true"
  done
fi
if has small_shm; then refused fallocate -l 65M /dev/shm/large; rm -f /dev/shm/large; fi
if has no_home; then HOME=/nonexistent; fi
read_only=
if has read_only_root; then read_only="/ /mnt /run /var/tmp"; fi
if has read_only_tmp; then read_only="$read_only /tmp"; fi
if has read_only_shm; then read_only="$read_only /dev/shm"; fi
for folder in $read_only; do
  mount -o remount,bind,ro "$folder"
  refused test -w "$folder"
done
if has no_shm; then
  mkdir /run/dev
  mount --rbind /dev /run/dev
  mount -t tmpfs none /dev
  ln -s /run/dev/null /run/dev/zero /run/dev/urandom /run/dev/pts /run/dev/ptmx /dev
  refused test -e /dev/shm
fi

# Without privilege in the machine's own namespace, a hard limit cannot be raised again.
if has few_descriptors; then set -- prlimit --nofile=1024:1024 "$@"; fi
if has small_lock_limit; then set -- prlimit --memlock=8388608:8388608 "$@"; fi
if has nameless_user; then
  refused getent passwd 54321
  unset USER LOGNAME
  set -- unshare --map-user=54321 --map-group=54321 "$@"
fi
exec "$@"
