//! The sanitizers' public functions, as weak references: the loader leaves null those that are absent.

/// None takes more than two words, and those that take fewer ignore the rest.
pub type Function = Option<unsafe extern "C" fn(usize, usize)>;

/// Stable Rust has no weak linkage, so the table is written in assembly.
macro_rules! weak_table {
    ($($field:ident = $symbol:literal,)*) => {
        #[repr(C)]
        pub struct Runtime {
            $(pub $field: Function,)*
        }

        std::arch::global_asm!(
            ".pushsection .data.rel.ro.softib_sanitizers, \"aw\"",
            ".globl softib_sanitizers",
            ".hidden softib_sanitizers",
            ".balign 8",
            "softib_sanitizers:",
            $(concat!(".weak ", $symbol), concat!(".dc.a ", $symbol),)*
            ".popsection",
        );
    };
}

weak_table! {
    check_load = "__asan_loadN",
    check_store = "__asan_storeN",
    ignore_leaks = "__lsan_disable",
    heed_leaks = "__lsan_enable",
    add_root = "__lsan_register_root_region",
    remove_root = "__lsan_unregister_root_region",
    // ThreadSanitizer takes these for writes too.
    ignore_accesses = "AnnotateIgnoreReadsBegin",
    heed_accesses = "AnnotateIgnoreReadsEnd",
    release = "__tsan_release",
    acquire = "__tsan_acquire",
}

// SAFETY: the table above has this layout, and nothing writes to it once it is loaded.
unsafe extern "C" {
    #[link_name = "softib_sanitizers"]
    pub safe static RUNTIME: Runtime;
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
