//! Loom's atomics, in a process that can be killed between any two stores.

use std::cell::Cell;
use std::sync::atomic::Ordering::{self, SeqCst};

pub use loom::sync::atomic::fence;

pub type Shared<T> = std::sync::Arc<T>;
pub const SPINS: u32 = 1;

pub fn back_off(_round: u32) {
    loom::thread::yield_now();
}

pub fn prefetch<T>(_: &T) {}

pub fn prefetch_for_write<T>(_: &T) {}

loom::thread_local! {
    static STORES_LEFT: Cell<usize> = Cell::new(usize::MAX);
}

/// Runs `work` as a process that is killed after so many stores: later ones have no effect. Returns whether it was.
pub fn killed_after(stores: usize, work: impl FnOnce()) -> bool {
    STORES_LEFT.with(|left| left.set(stores + 1));
    work();
    STORES_LEFT.with(|left| left.replace(usize::MAX)) == 0
}

fn may_store() -> bool {
    STORES_LEFT.with(|left| {
        left.set(left.get().saturating_sub(1));
        left.get() != 0
    })
}

/// Loom takes `SeqCst` on an access for `AcqRel`, so a store gets the fence that a compiler would give it.
fn after_store<T>(order: Ordering, result: T) -> T {
    if order == SeqCst {
        fence(SeqCst);
    }
    result
}

/// As new shared memory is.
pub trait Zeroed {
    fn zeroed() -> Self;
}

impl<T: Zeroed, const N: usize> Zeroed for [T; N] {
    fn zeroed() -> Self {
        std::array::from_fn(|_| T::zeroed())
    }
}

pub fn shared<T: Zeroed>() -> Shared<T> {
    Shared::new(T::zeroed())
}

pub fn words(count: usize) -> Shared<[AtomicU64]> {
    (0..count).map(|_| AtomicU64::zeroed()).collect()
}

macro_rules! atomic {
    ($name:ident, $value:ty) => {
        pub struct $name(loom::sync::atomic::$name);

        impl Zeroed for $name {
            fn zeroed() -> Self {
                Self(loom::sync::atomic::$name::new(0))
            }
        }

        impl $name {
            pub fn load(&self, order: Ordering) -> $value {
                self.0.load(order)
            }

            pub fn store(&self, value: $value, order: Ordering) {
                if may_store() {
                    after_store(order, self.0.store(value, order));
                }
            }

            pub fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                order: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                if may_store() {
                    after_store(order, self.0.compare_exchange(old, new, order, failure))
                } else {
                    Err(old)
                }
            }

            pub fn swap(&self, value: $value, order: Ordering) -> $value {
                if may_store() { after_store(order, self.0.swap(value, order)) } else { 0 }
            }

            pub fn fetch_add(&self, value: $value, order: Ordering) -> $value {
                if may_store() { after_store(order, self.0.fetch_add(value, order)) } else { 0 }
            }

            pub fn fetch_or(&self, value: $value, order: Ordering) -> $value {
                if may_store() { after_store(order, self.0.fetch_or(value, order)) } else { 0 }
            }
        }
    };
}

atomic!(AtomicU8, u8);
atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

macro_rules! shared_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
    }) => {
        $vis struct $name {
            $($field_vis $field: $type),*
        }

        impl $crate::sync::Zeroed for $name {
            fn zeroed() -> Self {
                Self { $($field: $crate::sync::Zeroed::zeroed()),* }
            }
        }
    };
}
pub(crate) use shared_struct;
