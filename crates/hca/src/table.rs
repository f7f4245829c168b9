//! Objects by handle. A slot never moves or changes type, so finding one takes no lock.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::io::Errno;
use softib_sys::spin::{SpinGuard, SpinLock};

use crate::verbs::{Handle, VerbError};

/// How many slots a table gains at a time.
pub const BLOCK: u32 = softib_shm::switchboard::QPN_BLOCK;

pub struct Table<H, T> {
    blocks: Box<[OnceLock<Box<[T]>>]>,
    /// Oldest first, so that a stale handle or QP number rarely names a new object.
    free: Mutex<VecDeque<H>>,
}

impl<H: Handle, T: Default> Table<H, T> {
    pub fn new(limit: u32) -> Self {
        Self { blocks: (0..limit / BLOCK).map(|_| OnceLock::new()).collect(), free: Mutex::default() }
    }

    #[inline]
    pub fn get(&self, handle: H) -> Option<&T> {
        self.blocks.get((handle.index() / BLOCK) as usize)?.get()?.get((handle.index() % BLOCK) as usize)
    }

    /// Every slot made so far, in use or not.
    pub fn slots(&self) -> impl Iterator<Item = (H, &T)> {
        (0..).map(H::from_index).zip(self.blocks.iter().map_while(OnceLock::get).flatten())
    }

    /// One more than the highest handle that can be in use.
    pub fn extent(&self) -> u32 {
        self.blocks.iter().map_while(OnceLock::get).count() as u32 * BLOCK
    }

    /// How many handles are in use. `None` while another thread is taking or releasing one.
    pub fn try_count(&self) -> Option<usize> {
        let free = self.free.try_lock().ok()?;
        Some(self.extent() as usize - free.len())
    }

    pub fn allocate(&self) -> Result<(H, &T), VerbError> {
        self.allocate_with(|_, _| Ok(()))
    }

    /// `prepare` sees each new block, with its number, before any of it is handed out.
    pub fn allocate_with(
        &self,
        prepare: impl FnOnce(u32, &[T]) -> Result<(), VerbError>,
    ) -> Result<(H, &T), VerbError> {
        let mut free = lock(&self.free);
        if free.is_empty() {
            let first = self.extent();
            let place = self
                .blocks
                .get((first / BLOCK) as usize)
                .ok_or_else(|| VerbError::exhausted(first, &format!("{}s", H::NOUN)))?;
            let block = new_block();
            prepare(first / BLOCK, &block)?;
            place.get_or_init(|| block);
            free.extend((first..first + BLOCK).map(H::from_index));
        }
        let slot = free.pop_front().and_then(|handle| Some((handle, self.get(handle)?)));
        Ok(slot.expect("a free handle has a slot"))
    }

    pub fn release(&self, handle: H) {
        lock(&self.free).push_back(handle);
    }

    /// The slot for a handle that another table has given out. Such a table allocates none itself.
    pub fn slot_for(&self, handle: H) -> &T {
        let block = self.blocks[(handle.index() / BLOCK) as usize].get_or_init(new_block);
        &block[(handle.index() % BLOCK) as usize]
    }

    /// Locks the object that `part` finds in a slot, if there is one.
    #[inline]
    pub fn find<O>(&self, handle: H, part: impl FnOnce(&T) -> &SpinLock<Option<O>>) -> Option<Live<'_, O>> {
        Live::new(part(self.get(handle)?).lock())
    }

    /// As [`Self::find`], for a handle that a program gave.
    #[inline]
    pub fn lock<O>(
        &self,
        handle: H,
        part: impl FnOnce(&T) -> &SpinLock<Option<O>>,
    ) -> Result<Live<'_, O>, VerbError> {
        self.find(handle, part).ok_or_else(|| VerbError::unknown(handle))
    }
}

fn new_block<T: Default>() -> Box<[T]> {
    (0..BLOCK).map(|_| T::default()).collect()
}

/// A locked object that is known to exist.
pub struct Live<'a, T>(SpinGuard<'a, Option<T>>);

impl<'a, T> Live<'a, T> {
    #[inline]
    pub fn new(guard: SpinGuard<'a, Option<T>>) -> Option<Self> {
        guard.is_some().then_some(Self(guard))
    }

    pub fn remove(mut self) -> T {
        self.0.take().expect("checked in new")
    }
}

impl<T> std::ops::Deref for Live<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("checked in new")
    }
}

impl<T> std::ops::DerefMut for Live<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("checked in new")
    }
}

/// Poisoning is ignored: after a caught panic, the program must still be able to clean up.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A reference to a domain, CQ or SRQ, which cannot be destroyed while another object has one.
#[derive(Clone, Debug)]
pub struct Reference<H> {
    pub handle: H,
    holders: std::sync::Arc<()>,
}

impl<H> Reference<H> {
    pub fn new(handle: H) -> Self {
        Self { handle, holders: Default::default() }
    }

    /// Fails if any copy of this reference exists. `users` describes that many holders.
    pub fn require_unused(&self, users: impl FnOnce(usize) -> String) -> Result<(), VerbError> {
        match std::sync::Arc::strong_count(&self.holders) {
            1 => Ok(()),
            count => Err(VerbError::new(
                Errno::BUSY,
                format!("it is still used by {}, which must be destroyed first", users(count - 1)),
            )),
        }
    }
}
