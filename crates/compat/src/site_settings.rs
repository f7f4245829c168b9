//! Open MPI's and UCX's system-wide settings, as an administrator would write them for these hosts.
//!
//! A variable would outrank the user's own files, and UCX warns of any that it does not know. So the
//! libraries are shown an amended file, and every other source of settings keeps its rank.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::statfs;

/// Debian and Ubuntu turn UCX off, for machines without adapters. Any other value is an administrator's
/// choice. The `btl` and `mtl` lines stay: naming libfabric on the command line outranks them.
const REPLACEMENTS: [((&str, &str), &str); 2] = [
    (("pml", "^ucx"), "\n"),
    // The `rdma` component would outrank UCX where all ranks share a host, and in Open MPI 4.1.4 its atomics crash
    // there.
    (("osc", "^ucx,pt2pt"), "osc = ^rdma\n"),
];

const UCX_DEFAULTS: &str = concat!(
    // Current UCX defaults to a fence that reads with a key which only mlx5's direct verbs provide, and so
    // breaks the QP on any other adapter. This was its default before.
    "UCX_FENCE_MODE=weak\n",
    // To close an endpoint with unsignalled sends, UCX writes to the peer. If the peer has closed first, as is likely
    // when ranks share cores, MPI_Finalize waits out 8 s of retries.
    "UCX_RC_TX_CQ_MODERATION=0\n",
    // UCX's usual queues take 80 MiB for each rank, and here all ranks share one machine's memory.
    "UCX_IB_RX_QUEUE_LEN=256\nUCX_IB_RX_BUFS_GROW=128\nUCX_IB_TX_BUFS_GROW=64\n",
    // UCX reuses the buffer of a UD connection request as soon as the peer's own arrives, sent or not. mlx5 gives it
    // this much inline data, which makes that harmless. With Soft-RoCE's limits it gets too little.
    "UCX_UD_VERBS_TX_MIN_INLINE=124\n",
    // With a spin lock, a rank would use up its time slice whenever its other thread had lost the processor.
    "UCX_USE_MT_MUTEX=y\n",
);

/// UCX takes 4 MiB of `/dev/shm` for each rank, and all hosts share the machine's. Ranks on one host then use
/// System V's shared memory instead.
const UCX_WITHOUT_SHM: &str = "UCX_TLS=^posix\n";
const AMPLE_SHM: u64 = 1 << 30;

pub(crate) fn open_mpi(path: &[u8]) -> Option<String> {
    Some(without_exclusions(&read(path)?))
}

pub(crate) fn ucx(path: &[u8]) -> Option<String> {
    let transports = if has_ample_shm() { "" } else { UCX_WITHOUT_SHM };
    let own = if rustix::fs::stat(path).is_ok() { read(path)? } else { String::new() };
    Some([UCX_DEFAULTS, transports, &own].concat())
}

/// Goes by the size of `/dev/shm` and not by its free space, so that every rank chooses alike.
fn has_ample_shm() -> bool {
    // A tmpfs with no limit reports no blocks.
    statfs("/dev/shm").is_ok_and(|shm| shm.f_blocks == 0 || shm.f_blocks * shm.f_bsize as u64 >= AMPLE_SHM)
}

fn read(path: &[u8]) -> Option<String> {
    crate::settings_file::read(OsStr::from_bytes(path).as_ref())
}

/// Applies [`REPLACEMENTS`] line for line, so that Open MPI's messages give the right line numbers.
pub(crate) fn without_exclusions(text: &str) -> String {
    let replacement = |line: &str| {
        let (name, value) = line.split_once('=')?;
        REPLACEMENTS.iter().find(|(setting, _)| *setting == (name.trim(), value.trim())).map(|(_, new)| *new)
    };
    text.split_inclusive('\n').map(|line| replacement(line).unwrap_or(line)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_distributions_lines_go() {
        let text = "# pml = ^ucx\nmtl = ^ofi\npml=^ucx\npml = ob1\nosc = ^ucx\nosc = ^ucx,pt2pt";
        assert_eq!(
            without_exclusions(text),
            "# pml = ^ucx\nmtl = ^ofi\n\npml = ob1\nosc = ^ucx\nosc = ^rdma\n"
        );
    }
}
