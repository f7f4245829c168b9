//! The copies of libibverbs in this process, and providers for those that would find none themselves.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{fs, mem, ptr};

use softib_compat::rxe_provider::{self, USUAL_NAME};
use softib_hostnet::Host;
use softib_sys::fd::PrivateFd;

use crate::loaded::{self, Object};

/// Only libibverbs defines it, whatever the library is called.
const MARK: &CStr = c"ibv_cmd_get_context";
/// Far above the version of any release's private interface.
const LAST_VERSION: u32 = 255;

/// The loader's records of the copies that have been dealt with. Any beyond these get a provider again, which does no
/// harm.
static SUPPLIED: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];

/// A loaded libibverbs.
pub struct Library {
    pub path: CString,
    has_usual_name: bool,
    /// That of its private interface, which is part of the name of the function by which providers register.
    version: u32,
    is_supplied: bool,
}

/// The earliest comes first.
pub fn all() -> Vec<Library> {
    unsafe extern "C" fn list(_: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader keeps its list as it is during this call, and `all` is the vector below.
        unsafe { (*all.cast::<Vec<Library>>()).extend(loaded::objects().filter_map(Library::of)) };
        1
    }
    let mut all = Vec::<Library>::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(list), (&raw mut all).cast()) };
    all
}

/// Call it as libibverbs starts to list the devices, which is before it matches them to providers.
pub fn supply_providers(host: &Host) {
    let all = all();
    for copy in all.iter().filter(|copy| !copy.is_supplied) {
        let (path, version) = (Path::new(OsStr::from_bytes(copy.path.to_bytes())), copy.version);
        let is_usual = all.len() == 1 && copy.has_usual_name;
        // That is how rdma-core is installed, and it then loads its own provider.
        if is_usual && rxe_provider::beside(path, version).is_some() {
            continue;
        }
        let Some(object) = copy.keep_loaded() else { continue };
        let outcome = match rxe_provider::find(path, version) {
            Some(provider) => (load(&provider, version, object))
                .map_err(|why| format!("{} cannot be loaded: {why}", provider.display())),
            // It may yet find one where it was built to look. If not, that is logged as the process ends.
            None if is_usual => Ok(()),
            None => Err(format!(
                "it needs {}, the rxe provider of its own release of rdma-core. Install that release, and add its lib \
                 folder to LD_LIBRARY_PATH",
                rxe_provider::file_name(version)
            )),
        };
        if let Err(why) = outcome {
            host.explain(&format!("{} will find no device: {why}", path.display()));
        }
        let record = ptr::from_ref(object).addr();
        SUPPLIED.iter().find(|slot| slot.compare_exchange(0, record, AcqRel, Acquire).is_ok());
    }
}

impl Library {
    fn of(object: &Object) -> Option<Self> {
        // The program itself has no path. If libibverbs is linked into it, so are its providers.
        object.function(MARK).filter(|_| !object.path().is_empty())?;
        let registration =
            |version| CString::new(format!("verbs_register_driver_{version}")).unwrap_or_default();
        Some(Self {
            path: CString::new(object.path()).ok()?,
            has_usual_name: object.soname() == Some(USUAL_NAME),
            version: (1..=LAST_VERSION).find(|version| object.function(&registration(*version)).is_some())?,
            is_supplied: SUPPLIED.iter().any(|slot| slot.load(Acquire) == ptr::from_ref(object).addr()),
        })
    }

    /// A provider would do the same, by needing it. `None` if it has been unloaded meanwhile.
    fn keep_loaded(&self) -> Option<&'static Object> {
        let mut object = ptr::null::<Object>();
        // SAFETY: the path is a C string, the request fills in a pointer, and the handle is never closed.
        unsafe {
            let handle = libc::dlopen(self.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !handle.is_null() {
                libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut object).cast());
            }
            object.as_ref()
        }
    }
}

/// The provider registers with `copy` as it is loaded.
fn load(provider: &Path, version: u32, copy: &Object) -> Result<(), String> {
    // The verbs that this library interposes stay ours.
    let address_of = |name: &CStr| loaded::own().function(name).or_else(|| copy.function(name));
    let original = fs::read(provider).map_err(|error| error.to_string())?;
    let image = rxe_provider::bind(&original, |name| address_of(name).map(|at| at.expose_provenance()))?;
    let file = softib_sys::shm::create_with(&rxe_provider::file_name(version), &image);
    let file = PrivateFd::new(file.map_err(|error| error.to_string())?.into());
    // A debugger opens this path too, so it names the process by number, and the descriptor stays open.
    let thread = fs::read_link("/proc/thread-self").map_err(|error| error.to_string())?;
    let path = format!("/proc/{}/fd/{}\0", thread.display(), file.as_fd().as_raw_fd());
    // SAFETY: the path is a C string, and a failed `dlopen` leaves a message.
    unsafe {
        if libc::dlopen(path.as_ptr().cast(), libc::RTLD_NOW).is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
    }
    mem::forget(file);
    Ok(())
}
