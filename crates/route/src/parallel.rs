//! Shares independent pieces of work among the cores.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rayon::ThreadPoolBuilder;
use rayon::iter::{ParallelBridge, ParallelIterator};

/// Runs `work` on each item. The results are in the items' order, and an error is the earliest item's, however many
/// threads there are.
pub fn map<'a, I: Sync, T: Send, E: Send>(
    items: &'a [I],
    threads: Option<NonZeroUsize>,
    work: impl Fn(&'a I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let pool = ThreadPoolBuilder::new().num_threads(threads.min(items.len()).max(1)).build();
    let Ok(pool) = pool else { return items.iter().map(work).collect() };
    // `par_bridge` starts items in order, so all that come before a failed one have been started.
    let has_failed = AtomicBool::new(false);
    let started = items.iter().enumerate().take_while(|_| !has_failed.load(Relaxed)).par_bridge();
    let run = |(index, item)| (index, work(item).inspect_err(|_| has_failed.store(true, Relaxed)));
    let mut results: Vec<(usize, _)> = pool.install(|| started.map(run).collect());
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// As [`map`], on all cores, for work that cannot fail. A single item starts no thread.
pub(crate) fn each<'a, I: Sync, T: Send>(items: &'a [I], work: impl Fn(&'a I) -> T + Sync) -> Vec<T> {
    if let [only] = items {
        return vec![work(only)];
    }
    let Ok(results) = map(items, None, |item| Ok::<_, Infallible>(work(item)));
    results
}
