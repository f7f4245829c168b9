#!/usr/bin/env bash
# Usage: vm-files.sh PACKAGE...
# Unpacks what guests need under target/vm: QEMU, a kernel, and the named Debian packages for the guest's own use.
# Nothing is installed: QEMU may conflict with the machine's qemu-utils, and the packages bring services.
# target/vm/env then sets SOFTIB_QEMU, SOFTIB_KERNEL and SOFTIB_OVERLAY, unless they are set already.
set -euo pipefail

folder=$(realpath -m "$(dirname "$0")/../target/vm")

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# The packages, and those of their dependencies of which the machine has no version.
with_dependencies() {
  local plan
  plan=$(apt-get --simulate install --no-install-recommends "$@") || return
  { printf '%s\n' "$@"; awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }' <<<"$plan"; } | sort -u
}

# Debian 12 has 6.12 beside its own 6.1. Elsewhere the default kernel will do.
kernel_package() {
  local newest
  newest=$(apt-cache search --names-only '^linux-image-6\.12\.[0-9]+\+deb[0-9]+-amd64-unsigned$' | cut -d' ' -f1 | sort -V | tail -1)
  [[ -n $newest ]] || newest=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  [[ -n $newest ]] && echo "$newest"
}

# Usage: unpack NAME PACKAGE... The folder appears only once it is whole.
unpack() {
  local whole=$folder/$1 part=$folder/$1.part file
  shift
  echo "Unpacking into $whole: $*" >&2
  rm -rf "$part" "$whole"
  mkdir -p "$part/debs" "$part/usr"
  (cd "$part/debs" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@") || fail "Cannot fetch $*." "$advice"
  for file in "$part"/debs/*.deb; do
    dpkg-deb --extract "$file" "$part"
  done
  rm -r "$part/debs"
  for file in bin sbin lib; do
    if [[ -d $part/$file ]]; then
      cp -al "$part/$file" "$part/usr/"
      rm -r "${part:?}/$file"
    fi
  done
  mv "$part" "$whole"
}

# Usage: unpack_with_dependencies NAME PACKAGE... It does nothing if the folder was made from the same list.
unpack_with_dependencies() {
  local name=$1 list packages
  shift
  [[ -d $folder/$name && $(cat "$folder/$name.packages" 2>/dev/null) == "$*" ]] && return
  list=$(with_dependencies "$@") || fail "Cannot find the packages $*." "$advice"
  mapfile -t packages <<<"$list"
  unpack "$name" "${packages[@]}"
  echo "$*" >"$folder/$name.packages"
}

advice="As root, run apt-get update, then try again."
command -v apt-get >/dev/null || fail "There is no apt-get here to fetch QEMU, a kernel and these packages: $*" \
  "Install your distribution's equivalents, and see docs/guests.md."
mkdir -p "$folder"

unpack_with_dependencies qemu qemu-system-x86
unpack_with_dependencies tools "$@"
if [[ ! -d $folder/kernel ]]; then
  kernel=$(kernel_package) || fail "Cannot find a kernel package." "$advice"
  unpack kernel "$kernel"
fi

# softib would otherwise make the modules' index in each user's cache.
for modules in "$folder"/kernel/usr/lib/modules/*; do
  kmod=$(PATH=$PATH:$folder/tools/usr/bin command -v kmod) || break
  [[ -f $modules/modules.dep ]] ||
    (LD_LIBRARY_PATH=$folder/tools/usr/lib/x86_64-linux-gnu exec -a depmod "$kmod" -b "$folder/kernel/usr" "${modules##*/}")
done

cat >"$folder/qemu.part.sh" <<'WRAPPER'
#!/bin/sh
usr=$(dirname "$0")/qemu/usr
export LD_LIBRARY_PATH="$usr/lib/x86_64-linux-gnu" QEMU_MODULE_DIR="$usr/lib/x86_64-linux-gnu/qemu"
exec "$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
WRAPPER
chmod +x "$folder/qemu.part.sh"
mv "$folder/qemu.part.sh" "$folder/qemu-system-x86_64"

for setting in SOFTIB_QEMU=qemu-system-x86_64 SOFTIB_KERNEL=kernel SOFTIB_OVERLAY=tools; do
  # shellcheck disable=SC2016  # The shell that reads the file expands it.
  printf '[ -n "${%s:-}" ] || export %s=%q\n' "${setting%=*}" "${setting%=*}" "$folder/${setting#*=}"
done >"$folder/env"
