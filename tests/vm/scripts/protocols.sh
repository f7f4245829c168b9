#!/bin/bash
# Sets up the kernel's upper protocols in a guest. The arguments are one of the functions here, and its own.
# A function that logs in to a disk prints the disk's device.
set -euo pipefail
PATH=$PATH:/usr/sbin

CONFIG=/sys/kernel/config
DISK_BYTES=$((32 << 20))

address_of() { getent ahostsv4 "$1" | awk '{ print $1; exit }'; }

# Runs a command until it succeeds, for at most a minute.
await() {
    until "$@"; do
        ((SECONDS < 60)) || { echo "gave up on: $*" >&2; return 1; }
        sleep 0.1
    done
}

load() {
    modprobe -a configfs "$@"
    mountpoint -q $CONFIG || mount -t configfs none $CONFIG
}

# Makes the file /run/NAME logical unit 0 of a portal group of the SCSI target.
export_file() {
    local name=$1 group=$2
    local store=$CONFIG/target/core/fileio_0/$name
    mkdir -p "$store" "$group/lun/lun_0"
    echo "fd_dev_name=/run/$name,fd_dev_size=$DISK_BYTES" > "$store/control"
    echo 1 > "$store/enable"
    ln -s "$store" "$group/lun/lun_0/disk"
}

# Prints the one block device that a pattern in sysfs matches, once it can be read.
print_disk() {
    local found
    found=$(compgen -G "$1") && found=/dev/${found##*/} && head -c 1 "$found" &> /dev/null && echo "$found"
}

srp_target() {
    local gid group
    load target_core_file ib_srpt
    gid=$(tr -d : < /sys/class/infiniband/mlx4_0/ports/1/gids/0)
    group=$CONFIG/target/srpt/0x$gid/tpgt_1
    export_file srp "$group"
    # The initiator is named by 64 zero bits and the GUID of its port, which is the argument.
    mkdir -p "$group/acls/0x0000000000000000${1#0x}/lun_0"
    ln -s "$group/lun/lun_0" "$group/acls/0x0000000000000000${1#0x}/lun_0/disk"
    echo 1 > "$group/enable"
}

# It never scans again by itself, so only the administrator's report of a trap can show it a later target.
srp_watch() {
    modprobe -a ib_umad ib_srp sd_mod
    srp_daemon -e -R 3600 -i mlx4_0 -p 1
}

srp_disk() { await print_disk '/sys/class/srp_remote_ports/*/device/../target*/*/block/*'; }

iser_target() {
    local group=$CONFIG/target/iscsi/$1/tpgt_1 portal
    load target_core_file ib_isert
    export_file iser "$group"
    portal=$group/np/$(address_of "$HOSTNAME"):3260
    mkdir "$portal"
    echo 0 | tee "$group"/attrib/{authentication,demo_mode_write_protect} > /dev/null
    echo 1 | tee "$portal/iser" "$group/attrib/generate_node_acls" "$group/enable" > /dev/null
}

# The first arguments of this and the next two are the target's host and its name.
iser_node() { iscsiadm -m node -T "$2" -p "$(address_of "$1")" -I iser "${@:3}" >&2; }

iser_login() {
    modprobe -a ib_iser sd_mod
    if [ ! -e /run/iscsid.pid ]; then
        echo "InitiatorName=iqn.2026-01.org.example:$HOSTNAME" > /etc/iscsi/initiatorname.iscsi
        iscsid
    fi
    iser_node "$@" -o new
    iser_node "$@" --login
    await print_disk '/sys/class/iscsi_session/*/device/target*/*/block/*'
}

iser_logout() { iser_node "$@" --logout; }

nvme_target() {
    local system=$CONFIG/nvmet/subsystems/disk port=$CONFIG/nvmet/ports/1
    load nvmet-rdma
    truncate -s $DISK_BYTES /run/nvme
    mkdir -p $system/namespaces/1 $port
    echo -n /run/nvme > $system/namespaces/1/device_path
    echo 1 | tee $system/attr_allow_any_host $system/namespaces/1/{buffered_io,enable} > /dev/null
    echo rdma > $port/addr_trtype
    echo ipv4 > $port/addr_adrfam
    address_of "$HOSTNAME" > $port/addr_traddr
    echo 4420 > $port/addr_trsvcid
    ln -s $system $port/subsystems/
}

nvme_login() {
    modprobe nvme-rdma
    echo "transport=rdma,traddr=$(address_of "$1"),trsvcid=4420,nqn=disk,reconnect_delay=1" > /dev/nvme-fabrics
    await print_disk '/sys/block/nvme?n1'
}

# Exports /run/export. It takes no NFS over TCP or UDP, though version 3 finds the export by TCP.
nfs_server() {
    modprobe -a nfsd rpcrdma
    mkdir -p /run/{export,rpcbind} /var/lib/nfs
    touch /etc/exports /var/lib/nfs/{etab,rmtab}
    mount -t nfsd none /proc/fs/nfsd
    mount -t tmpfs none /run/export
    getent passwd _rpc > /dev/null || echo _rpc:x:199:65534::/run/rpcbind:/bin/false >> /etc/passwd
    rpcbind
    exportfs -o rw,fsid=0,insecure,no_root_squash '*:/run/export'
    rpc.mountd
    rpc.nfsd --rdma=20049 2
    # There is no earlier client to wait for.
    echo Y > /proc/fs/nfsd/v4_end_grace
}

# Mounts a server's export at /run/nfsVERSION, and prints the mount's options.
nfs_mount() {
    local server=$1 version=$2 folder=/
    [ "$version" != 3 ] || folder=/run/export
    modprobe rpcrdma
    mkdir "/run/nfs$version"
    mount -t nfs -o "vers=$version,proto=rdma,port=20049,nolock" "$server:$folder" "/run/nfs$version"
    grep " /run/nfs$version " /proc/mounts
}

# Writes MiB of fresh random bytes to a file or a disk, and reads them back, both past the cache. Prints their checksum.
write_and_compare() {
    local place=$1 mebibytes=$2
    head -c "${mebibytes}M" /dev/urandom > /run/written
    dd if=/run/written of="$place" bs=256K oflag=direct conv=fsync status=none
    dd if="$place" bs=1M count="$mebibytes" iflag=direct status=none | cmp - /run/written
    cksum < /run/written
}

"$@"
