#!/usr/bin/env bash
# Usage: dist.sh PROGRAM FOLDER
# Packs a built softib, with its manual, as a tarball and a Debian package in FOLDER, and without it as a wheel.
set -euo pipefail
umask 022

# The oldest that the tests run on.
rdma_core=44

checkout=$(realpath "$(dirname "$0")/..")
program=$(realpath "$1")
mkdir -p "$2"
folder=$(realpath "$2")
version=$("$program" --version | cut -d ' ' -f 2)

work=$(mktemp -d "$folder/.work-XXXXXX")
trap 'rm -rf "$work"' EXIT
name=softib-$version-$(uname -m)-linux
prefix=$work/$name
share=$prefix/share

install -D --strip "$program" "$prefix/bin/softib"
"$program" man-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
for place in bash:bash-completion/completions/softib zsh:zsh/vendor-completions/_softib \
  fish:fish/vendor_completions.d/softib.fish; do
  "$program" completions "${place%%:*}" | install -D -m 644 /dev/stdin "$share/${place#*:}"
done
install -D -m 644 -t "$share/doc/softib" "$checkout"/{README.md,LICENSE-APACHE,LICENSE-MIT}
install -D -m 644 -t "$share/doc/softib/docs" "$checkout"/docs/*
# What the manual links to.
(cd "$checkout" && find examples monitoring tests/channels tests/tools/rdma-core.supp \( -name target -o -name .tox -o -name __pycache__ \) \
  -prune -o -type f -exec cp --parents -t "$share/doc/softib" {} +)
chmod -R u=rwX,go=rX "$share/doc/softib"
cat "$checkout"/LICENSE-{MIT,APACHE} >"$share/doc/softib/copyright"

# The library that programs preload is inside the executable, and has needs of its own.
# shellcheck disable=SC2016
env -u LD_PRELOAD "$program" run -- sh -c 'cat "$LD_PRELOAD"' >"$work/library"
glibc=$(readelf --version-info "$program" "$work/library" | grep -o 'Name: GLIBC_[0-9.]*' | cut -d _ -f 2 | sort -V | tail -n 1)
needs="It needs glibc $glibc or later, and rdma-core $rdma_core or later with its rxe provider."
echo "softib $version. $needs" >"$share/doc/softib/REQUIREMENTS"

tar -C "$work" --owner=0 --group=0 --sort=name -czf "$work/$name.tar.gz" "$name"

architecture=$(dpkg --print-architecture)
package=softib_${version}_$architecture.deb
mkdir -p "$work/package/DEBIAN"
mv "$prefix" "$work/package/usr"
cat >"$work/package/DEBIAN/control" <<END
Package: softib
Version: $version
Architecture: $architecture
Maintainer: The softib project
Section: net
Priority: optional
Installed-Size: $(du -sk "$work/package/usr" | cut -f 1)
Depends: libc6 (>= $glibc), libgcc-s1, libibverbs1 (>= $rdma_core), ibverbs-providers (>= $rdma_core)
Recommends: ibverbs-utils
Suggests: infiniband-diags, perftest, rdmacm-utils
Description: InfiniBand fabric in software
 Runs unmodified RDMA programs on any topology, with no adapter, no root and
 no kernel module. It also manages, plans, simulates and monitors fabrics.
END
dpkg-deb --root-owner-group -Zgzip --build "$work/package" "$work/$package" >/dev/null

wheel=$("$checkout/scripts/wheel.sh" "$program" "$glibc" "$folder")

mv "$work/$name.tar.gz" "$work/$package" "$folder"
printf '%s\n' "$folder/$name.tar.gz" "$folder/$package" "$wheel" "$needs"
