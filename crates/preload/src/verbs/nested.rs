//! What a thread holds between an opening call and its closing one, such as `ibv_wr_start` and
//! `ibv_wr_complete`. It may have several objects open at once.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

/// It has no destructor, so that as a thread-local it needs none to be registered.
pub struct Nested<T>(RefCell<ManuallyDrop<ByAddress<T>>>);

type ByAddress<T> = SmallVec<[(usize, T); 2]>;

impl<T> Nested<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(ManuallyDrop::new(SmallVec::new_const())))
    }

    #[inline]
    pub fn open<O>(&self, object: *mut O, state: T) {
        self.0.borrow_mut().push((object.addr(), state));
    }

    #[inline]
    pub fn with<O, R>(&self, object: *mut O, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.borrow_mut().iter_mut().rfind(|(key, _)| *key == object.addr()).map(|(_, state)| work(state))
    }

    #[inline]
    pub fn close<O>(&self, object: *mut O) -> Option<T> {
        let mut open = self.0.borrow_mut();
        let index = open.iter().rposition(|(key, _)| *key == object.addr())?;
        let (_, state) = open.swap_remove(index);
        if open.spilled() && open.is_empty() {
            open.shrink_to_fit();
        }
        Some(state)
    }
}
