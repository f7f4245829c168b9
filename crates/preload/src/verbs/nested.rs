//! What a thread holds between an opening call and its closing one, such as `ibv_wr_start` and
//! `ibv_wr_complete`. It may have several objects open at once, but nearly always has one.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

/// It has no destructor, so that as a thread-local it needs none to be registered.
pub struct Nested<T>(RefCell<ManuallyDrop<Open<T>>>);

/// Each object is known by its address.
struct Open<T> {
    first_address: usize,
    first: Option<T>,
    others: Vec<(usize, T)>,
}

impl<T> Nested<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(ManuallyDrop::new(Open { first_address: 0, first: None, others: Vec::new() })))
    }

    #[inline]
    pub fn open<O>(&self, object: *mut O, state: T) {
        let mut open = self.0.borrow_mut();
        match open.first {
            None => (open.first_address, open.first) = (object.addr(), Some(state)),
            Some(_) => open.others.push((object.addr(), state)),
        }
    }

    #[inline]
    pub fn with<O, R>(&self, object: *mut O, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut open = self.0.borrow_mut();
        let state = match open.first_address == object.addr() {
            true => open.first.as_mut()?,
            false => &mut open.others.iter_mut().find(|(address, _)| *address == object.addr())?.1,
        };
        Some(work(state))
    }

    #[inline]
    pub fn close<O>(&self, object: *mut O) -> Option<T> {
        let mut open = self.0.borrow_mut();
        if open.first_address == object.addr() {
            open.first_address = 0;
            return open.first.take();
        }
        let index = open.others.iter().position(|(address, _)| *address == object.addr())?;
        let (_, state) = open.others.swap_remove(index);
        open.others.shrink_to_fit();
        Some(state)
    }
}
