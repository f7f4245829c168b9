//! Names the place in a program that posted a request.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use softib_verbs::CodePlace;

use super::module::{Frame, Module};

/// The cache is emptied when it has this many modules, or this many bytes of their tables.
const MOST_MODULES: usize = 64;
const MOST_BYTES: u64 = 256 << 20;

/// A file's device, inode, size and time of change. A program that is built again is read again.
type Version = (u64, u64, u64, i64, i64);

#[derive(Default)]
pub struct Places {
    /// `None` for a file that cannot be read as ELF.
    modules: HashMap<Version, Option<Module>>,
}

impl Places {
    /// `places` is a return address, and perhaps a guess at the one in its function's caller.
    pub fn describe(&mut self, places: &[CodePlace]) -> Option<String> {
        let first = places.first()?;
        let frames = self.frames(first);
        let Some(outermost) = frames.last().map(Frame::to_string) else {
            return Some(format!("{}+{:#x}", first.module, first.offset));
        };
        let mut own = frames.into_iter().filter(|frame| !is_wrapper(frame));
        let guessed = places.get(1).map(|place| self.frames(place)).unwrap_or_default();
        let mut guessed = guessed.into_iter().filter(|frame| !is_wrapper(frame));
        let Some(poster) = own.next() else {
            return Some(guessed.next().map_or(outermost, |frame| frame.to_string()));
        };
        // Only the C library calls `main`, and a guess that has no line of source may be any number.
        let guessed = guessed.next().filter(|frame| frame.has_line() && poster.function != "main");
        Some(match own.next().or(guessed) {
            Some(caller) => format!("{poster}, called from {caller}"),
            None => poster.to_string(),
        })
    }

    /// Innermost first. There are none if the file says nothing of the place.
    fn frames(&mut self, place: &CodePlace) -> Vec<Frame> {
        // A damaged file must not stop the fabric, whatever a parser makes of it.
        catch_unwind(AssertUnwindSafe(|| self.module(Path::new(&place.module))?.frames(place)))
            .unwrap_or_default()
            .unwrap_or_default()
    }

    fn module(&mut self, path: &Path) -> Option<&Module> {
        // To open a pipe or a device could block, or have effects.
        let found = fs::metadata(path).ok().filter(|found| found.is_file() && path.is_absolute())?;
        let version = (found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec());
        if !self.modules.contains_key(&version) {
            let bytes: u64 = self.modules.values().flatten().map(Module::bytes).sum();
            if self.modules.len() >= MOST_MODULES || bytes >= MOST_BYTES {
                self.modules.clear();
            }
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
            self.modules.insert(version, Module::read(file));
        }
        self.modules[&version].as_ref()
    }
}

/// Whether a frame is one of rdma-core's inline functions, which without optimisation are functions of the program.
fn is_wrapper(frame: &Frame) -> bool {
    let name = frame.function.split(['(', '<']).next().and_then(|path| path.rsplit("::").next());
    name.is_some_and(|name| name.starts_with("ibv_") || name.starts_with("rdma_post_"))
        || matches!(frame.file(), Some("verbs.h" | "rdma_verbs.h"))
}
