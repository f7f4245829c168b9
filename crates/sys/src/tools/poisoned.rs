//! The ranges that loans have poisoned, in all of the process.
//!
//! No two overlap: a new range ends the poison of those that it meets. That can miss a fault, and never invents one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Once;

use super::poison::Poison;
use crate::spin::{SpinGuard, SpinLock};

static POISONED: SpinLock<Poisoned> = SpinLock::new(Poisoned(BTreeMap::new()));
/// The lock is held across a `fork`, so that the child finds the table whole.
static FORKING: SpinLock<Option<SpinGuard<'static, Poisoned>>> = SpinLock::new(None);

/// By first address.
pub struct Poisoned(BTreeMap<usize, Entry>);

struct Entry {
    end: usize,
    loan: usize,
    poison: Poison,
}

pub fn lock() -> SpinGuard<'static, Poisoned> {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers allocate nothing, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
    POISONED.lock()
}

impl Poisoned {
    pub fn add(&mut self, range: Range<usize>, loan: usize) {
        self.lift_within(&range);
        if let Some(poison) = Poison::apply(range.clone()) {
            self.0.insert(range.start, Entry { end: range.end, loan, poison });
        }
    }

    /// Lifts the range that begins at `start`, if it is still this loan's.
    pub fn lift(&mut self, start: usize, loan: usize) {
        if self.0.get(&start).is_some_and(|entry| entry.loan == loan) {
            self.remove(start);
        }
    }

    /// Lifts the whole of each range that meets this one.
    pub fn lift_within(&mut self, range: &Range<usize>) {
        while let Some(last) = self.last_within(range) {
            self.remove(last.start);
        }
    }

    /// Visits the parts of a range that no loan has poisoned.
    pub fn for_each_gap(&self, mut range: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        while !range.is_empty() {
            let last = self.last_within(&range).unwrap_or(range.start..range.start);
            if last.end < range.end {
                visit(last.end..range.end);
            }
            range.end = last.start;
        }
    }

    fn last_within(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let (start, entry) = self.0.range(..range.end).next_back()?;
        (entry.end > range.start && !range.is_empty()).then_some(*start..entry.end)
    }

    fn remove(&mut self, start: usize) {
        self.0.remove(&start).inspect(|entry| entry.poison.lift());
    }
}

extern "C" fn before_fork() {
    let poisoned = POISONED.lock();
    *FORKING.lock() = Some(poisoned);
}

extern "C" fn in_parent() {
    FORKING.lock().take();
}

/// The child's copies of the buffers are its own. The table is not freed, since another thread may have had the heap.
extern "C" fn in_child() {
    if let Some(mut poisoned) = FORKING.lock().take() {
        poisoned.0.values().for_each(|entry| entry.poison.lift());
        std::mem::forget(std::mem::take(&mut poisoned.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(ranges: &[Range<usize>]) -> Poisoned {
        let entry = |end| Entry { end, loan: 1, poison: Poison::Sanitizer { shadow: &[] } };
        Poisoned(ranges.iter().map(|range| (range.start, entry(range.end))).collect())
    }

    fn gaps(poisoned: &Poisoned, range: Range<usize>) -> Vec<(usize, usize)> {
        let mut gaps = Vec::new();
        poisoned.for_each_gap(range, |gap| gaps.insert(0, (gap.start, gap.end)));
        gaps
    }

    #[test]
    fn a_range_goes_with_its_own_loan_or_with_one_that_meets_it() {
        let mut poisoned = table(&[10..20, 20..30, 40..50]);
        assert_eq!(gaps(&poisoned, 0..60), [(0, 10), (30, 40), (50, 60)]);
        assert_eq!(gaps(&poisoned, 15..45), [(30, 40)]);
        poisoned.lift(40, 2);
        poisoned.lift_within(&(20..21));
        assert_eq!(gaps(&poisoned, 15..45), [(20, 40)]);
        poisoned.lift(40, 1);
        assert_eq!(gaps(&poisoned, 15..45), [(20, 45)]);
    }
}
