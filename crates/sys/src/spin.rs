//! A lock for the data path. Releasing it is a plain store, where a mutex needs a locked
//! instruction to learn whether anyone is asleep.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::thread::{Timespec, nanosleep, sched_yield};

/// Enough to outlast a holder that is running, short of a large copy.
pub const SPINS: u32 = 128;

/// Gives way to the holder of a lock, for longer in each round.
pub fn back_off(round: u32) {
    match round {
        ..8 => sched_yield(),
        _ => drop(nanosleep(&Timespec { tv_sec: 0, tv_nsec: i64::from(round.min(2000)) * 5000 })),
    }
}

#[derive(Default)]
pub struct SpinLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub struct SpinGuard<'a, T>(&'a SpinLock<T>, PhantomData<&'a mut T>);

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        (!self.is_held.swap(true, Acquire)).then(|| SpinGuard(self, PhantomData))
    }

    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> SpinGuard<'_, T> {
        let mut round = 0u32;
        loop {
            let spin = |_| {
                std::hint::spin_loop();
                (!self.is_held.load(Relaxed)).then(|| self.try_lock())?
            };
            if let Some(guard) = (0..SPINS).find_map(spin) {
                return guard;
            }
            back_off(round);
            round = round.saturating_add(1);
        }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_held.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_lose_no_update() {
        let count = SpinLock::<u64>::default();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..100_000).for_each(|_| *count.lock() += 1));
            }
        });
        assert_eq!(*count.lock(), 400_000);
    }
}
