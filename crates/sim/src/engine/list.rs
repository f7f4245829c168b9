//! Queues whose items hold their own links, so that queueing allocates nothing.

pub(super) const NONE: u32 = u32::MAX;

pub(super) trait Linked {
    fn next(&mut self) -> &mut u32;
}

/// A queue of positions in a slice. Each position is in one list at most.
#[derive(Clone, Copy)]
pub(super) struct List {
    pub first: u32,
    last: u32,
}

impl List {
    pub const EMPTY: List = List { first: NONE, last: NONE };

    #[inline]
    pub fn is_empty(self) -> bool {
        self.first == NONE
    }

    #[inline]
    pub fn push(&mut self, items: &mut [impl Linked], index: u32) {
        *items[index as usize].next() = NONE;
        *if self.is_empty() { &mut self.first } else { items[self.last as usize].next() } = index;
        self.last = index;
    }

    #[inline]
    pub fn pop(&mut self, items: &mut [impl Linked]) -> Option<u32> {
        let next = *items.get_mut(self.first as usize)?.next();
        Some(std::mem::replace(&mut self.first, next))
    }
}
