//! Progress reports from long computations.

/// Receives progress reports. It is called often, so it must be cheap, and must decide for itself when to show
/// anything.
pub trait Progress: Sync {
    /// `stage` is a few words, such as "routing". `total` is 0 where it is not known.
    fn at(&self, stage: &str, done: usize, total: usize);
}

/// A [`Progress`] that shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn at(&self, _: &str, _: usize, _: usize) {}
}
