//! The sanitizers' public functions, as weak references: the loader leaves null those that are absent.

use std::ffi::{c_char, c_uint, c_void};

/// None takes more than two words, and those that take fewer ignore the rest.
pub type Function = Option<unsafe extern "C" fn(usize, usize)>;

/// Stable Rust has no weak linkage, so each table is written in assembly.
macro_rules! weak_table {
    ($name:ident: $table:ident = $label:literal; $($field:ident: $type:ty = $symbol:literal,)*) => {
        #[repr(C)]
        pub struct $table {
            $(pub $field: $type,)*
        }

        std::arch::global_asm!(
            concat!(".pushsection .data.rel.ro.", $label, ", \"aw\""),
            concat!(".globl ", $label),
            concat!(".hidden ", $label),
            ".balign 8",
            concat!($label, ":"),
            $(concat!(".weak ", $symbol), concat!(".dc.a ", $symbol),)*
            ".popsection",
        );

        // SAFETY: the table above has this layout, and nothing writes to it once it is loaded.
        unsafe extern "C" {
            #[link_name = $label]
            pub safe static $name: $table;
        }
    };
}

weak_table! {
    RUNTIME: Runtime = "softib_sanitizers";
    check_load: Function = "__asan_loadN",
    check_store: Function = "__asan_storeN",
    poison: Function = "__asan_poison_memory_region",
    ignore_leaks: Function = "__lsan_disable",
    heed_leaks: Function = "__lsan_enable",
    add_root: Function = "__lsan_register_root_region",
    remove_root: Function = "__lsan_unregister_root_region",
    // ThreadSanitizer takes these for writes too.
    ignore_accesses: Function = "AnnotateIgnoreReadsBegin",
    heed_accesses: Function = "AnnotateIgnoreReadsEnd",
    ignore_order: Function = "AnnotateIgnoreSyncBegin",
    heed_order: Function = "AnnotateIgnoreSyncEnd",
    release: Function = "__tsan_release",
    acquire: Function = "__tsan_acquire",
}

weak_table! {
    SHADOW: Shadow = "softib_asan_shadow";
    first_poisoned: Option<unsafe extern "C" fn(usize, usize) -> usize> = "__asan_region_is_poisoned",
    get_mapping: Option<unsafe extern "C" fn(&mut usize, &mut usize)> = "__asan_get_shadow_mapping",
}

weak_table! {
    FIBERS: Fibers = "softib_tsan_fibers";
    current: Option<unsafe extern "C" fn() -> *mut c_void> = "__tsan_get_current_fiber",
    create: Option<unsafe extern "C" fn(c_uint) -> *mut c_void> = "__tsan_create_fiber",
    set_name: Option<unsafe extern "C" fn(*mut c_void, *const c_char)> = "__tsan_set_fiber_name",
    switch_to: Option<unsafe extern "C" fn(*mut c_void, c_uint)> = "__tsan_switch_to_fiber",
    destroy: Option<unsafe extern "C" fn(*mut c_void)> = "__tsan_destroy_fiber",
    read: Option<unsafe extern "C" fn(usize, usize, usize)> = "__tsan_read_range_pc",
    write: Option<unsafe extern "C" fn(usize, usize, usize)> = "__tsan_write_range_pc",
}

pub fn has_address_sanitizer() -> bool {
    RUNTIME.check_load.is_some()
}

/// AddressSanitizer includes it.
pub fn has_leak_sanitizer() -> bool {
    RUNTIME.ignore_leaks.is_some()
}

pub fn has_thread_sanitizer() -> bool {
    RUNTIME.acquire.is_some()
}

/// `function` is one of [`RUNTIME`]'s.
pub fn call(function: Function, [first, second]: [usize; 2]) {
    if let Some(function) = function {
        // SAFETY: each of them changes only its sanitizer's own records, whatever the arguments.
        unsafe { function(first, second) }
    }
}
