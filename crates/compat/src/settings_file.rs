//! Reads the settings of another program.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open};

const MOST_BYTES: u64 = 1 << 20;

/// `None` if the file is unreadable or too large. It is then left to its own program.
pub(crate) fn read(path: &Path) -> Option<String> {
    // libc's `open` would come back through our own hook.
    let file = File::from(open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?);
    let mut bytes = Vec::new();
    file.take(MOST_BYTES + 1).read_to_end(&mut bytes).ok().filter(|length| *length as u64 <= MOST_BYTES)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_given_up() {
        assert_eq!((read("/dev/zero".as_ref()), read("/dev/null".as_ref())), (None, Some(String::new())));
    }
}
