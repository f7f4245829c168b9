//! Objects that programs name by number.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustix::io::Errno;
use softib_verbs::VerbError;

/// The most objects of each kind, on a whole fabric.
const LIMIT: usize = 1 << 20;

/// A table that gives each new object the lowest free number.
pub struct Table<T> {
    slots: Vec<Option<Box<T>>>,
    free: BinaryHeap<Reverse<u32>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: BinaryHeap::new() }
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, value: T, nouns: &str) -> Result<u32, VerbError> {
        if self.free.is_empty() {
            if self.slots.len() == LIMIT {
                return Err(VerbError::new(
                    Errno::NOMEM,
                    format!("the fabric has reached its limit of {LIMIT} {nouns}"),
                ));
            }
            self.free.push(Reverse(self.slots.len() as u32));
            self.slots.push(None);
        }
        let Reverse(number) = self.free.pop().expect("a slot was free, or has been added");
        self.slots[number as usize] = Some(value.into());
        Ok(number)
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(number as usize)?.as_deref()
    }

    pub fn remove(&mut self, number: u32) -> T {
        self.free.push(Reverse(number));
        *self.slots[number as usize].take().expect(IN_USE)
    }
}

const IN_USE: &str = "a number from a program is checked before it is used";

impl<T> std::ops::Index<u32> for Table<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.get(number).expect(IN_USE)
    }
}

impl<T> std::ops::IndexMut<u32> for Table<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.slots[number as usize].as_deref_mut().expect(IN_USE)
    }
}
