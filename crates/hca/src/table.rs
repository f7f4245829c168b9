//! Objects by handle. A slot never moves or changes type, so finding one takes no lock.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::io::Errno;
use softib_sys::spin::{SpinGuard, SpinLock};

use crate::VerbError;

/// How many slots a table gains at a time.
pub const BLOCK: u32 = softib_shm::switchboard::QPN_BLOCK;

pub struct Table<T> {
    noun: &'static str,
    blocks: Box<[OnceLock<Box<[T]>>]>,
    /// Oldest first, so that a stale handle or QP number rarely names a new object.
    free: Mutex<VecDeque<u32>>,
}

impl<T: Default> Table<T> {
    pub fn new(noun: &'static str, limit: u32) -> Self {
        Self { noun, blocks: (0..limit / BLOCK).map(|_| OnceLock::new()).collect(), free: Mutex::default() }
    }

    #[inline]
    pub fn get(&self, handle: u32) -> Option<&T> {
        self.blocks.get((handle / BLOCK) as usize)?.get()?.get((handle % BLOCK) as usize)
    }

    /// Every slot made so far, in use or not.
    pub fn slots(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(self.blocks.iter().map_while(OnceLock::get).flatten())
    }

    /// One more than the highest handle that can be in use.
    pub fn extent(&self) -> u32 {
        self.blocks.iter().map_while(OnceLock::get).count() as u32 * BLOCK
    }

    pub fn allocate(&self) -> Result<(u32, &T), VerbError> {
        self.allocate_with(|_, _| Ok(()))
    }

    /// `prepare` sees each new block, with its number, before any of it is handed out.
    pub fn allocate_with(
        &self,
        prepare: impl FnOnce(u32, &[T]) -> Result<(), VerbError>,
    ) -> Result<(u32, &T), VerbError> {
        let mut free = lock(&self.free);
        if free.is_empty() {
            let first = self.extent();
            let place = self
                .blocks
                .get((first / BLOCK) as usize)
                .ok_or_else(|| VerbError::exhausted(first, &format!("{}s", self.noun)))?;
            let block: Box<[T]> = (0..BLOCK).map(|_| T::default()).collect();
            prepare(first / BLOCK, &block)?;
            place.get_or_init(|| block);
            free.extend(first..first + BLOCK);
        }
        let slot = free.pop_front().and_then(|handle| Some((handle, self.get(handle)?)));
        Ok(slot.expect("a free handle has a slot"))
    }

    pub fn release(&self, handle: u32) {
        lock(&self.free).push_back(handle);
    }

    #[cold]
    pub fn unknown(&self, handle: u32) -> VerbError {
        VerbError::unknown(self.noun, handle)
    }

    /// Locks the object that `part` finds in a slot, if there is one.
    #[inline]
    pub fn find<O>(&self, handle: u32, part: impl FnOnce(&T) -> &SpinLock<Option<O>>) -> Option<Live<'_, O>> {
        Live::new(part(self.get(handle)?).lock())
    }

    /// As [`Self::find`], for a handle that a program gave.
    #[inline]
    pub fn lock<O>(
        &self,
        handle: u32,
        part: impl FnOnce(&T) -> &SpinLock<Option<O>>,
    ) -> Result<Live<'_, O>, VerbError> {
        self.find(handle, part).ok_or_else(|| self.unknown(handle))
    }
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

/// A hold on a domain, CQ or SRQ, which cannot be destroyed while another object has one.
#[derive(Clone, Debug)]
pub struct Reference {
    pub handle: u32,
    holders: std::sync::Arc<()>,
}

impl Reference {
    pub fn new(handle: u32) -> Self {
        Self { handle, holders: Default::default() }
    }

    /// Fails if any copy of this hold exists. `users` describes that many holders.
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
