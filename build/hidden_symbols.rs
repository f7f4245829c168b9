//! Hides the library's memory hooks from `dlsym`, while calls to libc's functions of those names still reach them.
//!
//! UCX finds `munmap` and its kin by `dlsym`, and rewrites the function that it finds so as to keep its cache of
//! registrations true. If that were ours, it would miss what `free` unmaps. A symbol that has libc's version, but not
//! as its default, binds every call and is passed over by `dlsym`. rustc cannot ask a linker for that, so the two
//! bytes of each symbol's version are set here.

use elf::ElfBytes;
use elf::abi::{SHT_GNU_VERSYM, VER_NDX_HIDDEN};
use elf::endian::NativeEndian;

const HOOKS: [&str; 12] = [
    "mmap",
    "mmap64",
    "munmap",
    "mremap",
    "madvise",
    "mprotect",
    "shmdt",
    "free",
    "realloc",
    "malloc_trim",
    "brk",
    "sbrk",
];
/// The library imports this symbol, which is as old as the hooked ones and so has their version.
const PEER: &str = "__curbrk";

/// `None` if the file is not the library.
pub fn hide(library: &[u8]) -> Option<Vec<u8>> {
    let file = ElfBytes::<NativeEndian>::minimal_parse(library).ok()?;
    let (symbols, names) = file.dynamic_symbol_table().ok()??;
    let versions = file.section_headers()?.iter().find(|section| section.sh_type == SHT_GNU_VERSYM)?;
    let version_of = |name| {
        let index =
            symbols.iter().position(|symbol| names.get(symbol.st_name as usize).is_ok_and(|own| own == name));
        let offset =
            versions.sh_offset as usize + 2 * index.unwrap_or_else(|| panic!("the library lacks {name}"));
        offset..offset + 2
    };
    let hidden = u16::from_ne_bytes(library[version_of(PEER)].try_into().ok()?) | VER_NDX_HIDDEN;
    let mut changed = library.to_vec();
    HOOKS.into_iter().for_each(|hook| changed[version_of(hook)].copy_from_slice(&hidden.to_ne_bytes()));
    Some(changed)
}
