//! Finds functions in the objects that the dynamic loader has loaded, by reading its list.
//!
//! `dlsym` takes a lock, may allocate, and wipes the program's pending `dlerror`, so a hook cannot call
//! it. Calling it for every hook at start would slow down each process on a host.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{iter, ptr};

use libc::Elf64_Sym;

const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_SONAME: i64 = 14;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version that is kept only for old programs.
const VERSYM_HIDDEN: u16 = 0x8000;

/// The start of `struct link_map` in `link.h`.
#[repr(C)]
pub struct Object {
    base: usize,
    path: *const c_char,
    dynamic: *const Dynamic,
    next: *const Object,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Debug {
    version: c_int,
    first: *const Object,
}

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

unsafe extern "C" {
    static _r_debug: Debug;
    /// This library's own dynamic section.
    static _DYNAMIC: Dynamic;
}

/// Every object, in the order of loading. Those that the program started with come first, in the
/// order in which symbols are searched, and are never unloaded.
///
/// # Safety
/// No object that is visited is unloaded meanwhile.
pub unsafe fn objects<'a>() -> impl Iterator<Item = &'a Object> {
    // SAFETY: the loader builds the list before any code of ours runs, and the rest is the caller's promise.
    unsafe { iter::successors(_r_debug.first.as_ref(), |object| object.next.as_ref()) }
}

/// What `dlsym(RTLD_NEXT, name)` gives, or else a version of the function that only old programs use.
///
/// # Safety
/// libc defines the function, so that the search ends there.
pub unsafe fn next_definition(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the caller's promise.
    unsafe { next_definer(name) }?.function(name)
}

/// The object that has the [`next_definition`].
///
/// # Safety
/// As for that.
pub unsafe fn next_definer<'a>(name: &CStr) -> Option<&'a Object> {
    // SAFETY: the caller's promise.
    let later = unsafe { objects() }.skip_while(|object| object.dynamic != &raw const _DYNAMIC);
    later.skip(1).find(|object| object.function(name).is_some())
}

/// This library.
pub fn own() -> &'static Object {
    // SAFETY: the search ends among the objects that the program started with.
    unsafe { objects() }.find(|object| object.dynamic == &raw const _DYNAMIC).expect("this library is loaded")
}

impl Object {
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader gives each object a C string.
        unsafe { CStr::from_ptr(self.path) }.to_bytes()
    }

    /// The name by which other objects ask for it.
    pub fn soname(&self) -> Option<&CStr> {
        // SAFETY: the entry is the offset of a C string in that table.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(self.entry(DT_SONAME)?)) })
    }

    pub fn function(&self, name: &CStr) -> Option<*mut c_void> {
        let (symbols, texts) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<u8>(DT_STRTAB)?);
        let versions = self.table::<u16>(DT_VERSYM);
        // SAFETY: the indexes and offsets come from the object's own tables, which the loader uses too.
        // A name is read only up to its first difference, at the latest its final nul.
        let symbol = unsafe {
            let is_named = |symbol: &Elf64_Sym| {
                let text = texts.add(symbol.st_name as usize);
                name.to_bytes_with_nul().iter().enumerate().all(|(at, byte)| *text.add(at) == *byte)
            };
            let defined = |index: &usize| (*symbols.add(*index)).st_shndx != 0;
            let found =
                self.candidates(name)?.filter(defined).filter(|index| is_named(&*symbols.add(*index)));
            let is_old = |index: &usize| versions.is_some_and(|all| *all.add(*index) & VERSYM_HIDDEN != 0);
            &*symbols.add(found.min_by_key(is_old)?)
        };
        if symbol.st_info & 15 == STT_GNU_IFUNC {
            // Only the loader knows how to run its resolver. No function of libc's that we hook has one.
            // SAFETY: the name is a C string.
            return Some(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) });
        }
        Some(ptr::with_exposed_provenance_mut(self.base.wrapping_add(symbol.st_value as usize)))
    }

    /// The indexes of the symbols that may have this name.
    fn candidates(&self, name: &CStr) -> Option<std::ops::Range<usize>> {
        // SAFETY: each read is of a field that the table's format has at that place.
        unsafe {
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                // The older kind of table counts the symbols in its second word.
                return Some(0..*self.table::<u32>(DT_HASH)?.add(1) as usize);
            };
            let [bucket_count, first_hashed, filter_words] = [0, 1, 2].map(|at| *table.add(at) as usize);
            let buckets = table.add(4 + 2 * filter_words);
            let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add((*byte).into());
            let hash = name.to_bytes().iter().fold(5381, step) as usize;
            let first =
                Some(*buckets.add(hash.checked_rem(bucket_count)?) as usize).filter(|first| *first != 0)?;
            let ends_chain = |index: &usize| *buckets.add(bucket_count + index - first_hashed) & 1 != 0;
            Some(first..(first..).find(ends_chain)? + 1)
        }
    }

    fn entry(&self, tag: i64) -> Option<usize> {
        // SAFETY: the section is an array that ends with a tag of 0.
        let mut entries =
            (0..).map(|at| unsafe { &*self.dynamic.add(at) }).take_while(|entry| entry.tag != 0);
        Some(entries.find(|entry| entry.tag == tag)?.value)
    }

    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let value = self.entry(tag)?;
        // The loader adds the base only where the section is writable.
        Some(ptr::with_exposed_provenance(if value < self.base { self.base + value } else { value }))
    }
}
