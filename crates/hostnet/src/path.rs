//! Joins paths with no allocation, for hooks that may run in a signal handler.

use std::ffi::CStr;

/// Runs `work` with the parts as one path. `None` if that is too long, or holds a nul.
///
/// The path is on the stack, since a thread may be cancelled in `work`. A signal handler's stack may be small, so only
/// a long path gets a long buffer.
pub fn joined<T>(parts: &[&[u8]], work: impl FnOnce(&CStr) -> T) -> Option<T> {
    #[inline(never)]
    fn within<const ROOM: usize, T>(parts: &[&[u8]], work: impl FnOnce(&CStr) -> T) -> Option<T> {
        let (mut buffer, mut length) = ([0; ROOM], 0);
        for part in parts {
            buffer.get_mut(length..length + part.len())?.copy_from_slice(part);
            length += part.len();
        }
        CStr::from_bytes_with_nul(buffer.get(..=length)?).ok().map(work)
    }
    const USUAL: usize = 384;
    const PATH_MAX: usize = 4096;
    match parts.iter().map(|part| part.len()).sum() {
        ..USUAL => within::<USUAL, T>(parts, work),
        _ => within::<PATH_MAX, T>(parts, work),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_of_any_length_that_linux_takes_is_joined() {
        for length in [1, 383, 384, 4095, 4096] {
            let joined = joined(&[b"/", &vec![b'a'; length - 1]], |path| path.count_bytes());
            assert_eq!(joined, Some(length).filter(|_| length < 4096));
        }
    }
}
