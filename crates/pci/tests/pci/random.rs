//! Seeded streams of messages that are nearly right. The function asserts that each access is inside its BAR.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;

use fastrand::Rng;
use softib_pci::{Error, Function, Qtest};
use zerocopy::IntoBytes;

use crate::proxy::{self, BAR0, BAR2};
use crate::rig::*;
use crate::vfio_user;

const SEEDS: u64 = 300;
const MESSAGES: usize = 200;

/// Mostly at or beside a boundary.
fn number(rng: &mut Rng) -> u32 {
    let edges = [0, RAISE, 0x40, 0x100, 0x8000, 0x8280, 0x9000, 0x1_0000, 0x10_0000, !0];
    match rng.u8(..8) {
        0 => rng.u32(..),
        1..4 => rng.u32(..10),
        _ => rng.choice(edges).unwrap().wrapping_add_signed(rng.i32(-2..3) * rng.choice([1, 4]).unwrap()),
    }
}

/// Returns how many bytes were answered.
fn feed(
    serve: impl Fn(&mut dyn Function, UnixStream) -> Result<(), Error> + Sync,
    message: impl Fn(&mut Rng) -> Vec<u8>,
) -> u64 {
    let play = |seed| {
        let (mut rng, file) = (Rng::with_seed(seed), event());
        let ((socket, theirs), (mut served, _function)) = (UnixStream::pair().unwrap(), TestFunction::new());
        socket.set_read_timeout(Some(LIMIT)).unwrap();
        thread::scope(|scope| {
            let server = scope.spawn(|| serve(&mut served, theirs));
            let reader = scope.spawn(|| {
                let mut replies = Vec::new();
                let end = io::Read::read_to_end(&mut &socket, &mut replies).map_err(|error| error.kind());
                assert_ne!(end, Err(io::ErrorKind::WouldBlock), "seed {seed} hangs");
                replies.len() as u64
            });
            let _ = (0..MESSAGES).try_for_each(|_| {
                let mut bytes = message(&mut rng);
                if rng.u8(..) == 0 {
                    let at = rng.usize(..bytes.len());
                    bytes[at] = rng.u8(..);
                }
                let files = vec![file.as_fd(); if rng.u8(..8) == 0 { rng.usize(..20) } else { 0 }];
                let (first, second) = bytes.split_at(rng.usize(1..=bytes.len()));
                send(&socket, first, &files).and_then(|()| send(&socket, second, &[]))
            });
            socket.shutdown(Shutdown::Write).unwrap();
            assert!(server.join().is_ok(), "seed {seed} panics");
            reader.join().unwrap()
        })
    };
    (0..SEEDS).map(play).sum()
}

#[test]
fn the_proxy_survives() {
    let serve = |function: &mut dyn Function, socket| {
        let (qtest, _unread) = UnixStream::pair()?;
        softib_pci::proxy::serve(function, socket, &Qtest::new(qtest))
    };
    let answered = feed(serve, |rng| match rng.u32(..16) {
        0 => proxy::message(0, [(); 48].map(|()| number(rng)).as_bytes()),
        1 => proxy::message(2, [0x10, BAR0 as u32, 4].as_bytes()),
        2 => proxy::message(2, [0x18, BAR2 as u32, 4].as_bytes()),
        3 => proxy::message(2, [0x42u32, 0x8000, 2].as_bytes()),
        4..7 => proxy::message(rng.u32(2..4), [number(rng), rng.u32(..), rng.u32(..5)].as_bytes()),
        7 if rng.u8(..8) == 0 => proxy::message(rng.u32(..9), &[]),
        _ => {
            let address = rng.choice([BAR0, BAR2]).unwrap() + u64::from(number(rng));
            let value = if rng.bool() { 0xfee0_0000 } else { number(rng).into() };
            proxy::message(rng.u32(4..6), [address, value, rng.u64(..9)].as_bytes())
        }
    });
    assert!(answered > SEEDS * 24 * 30, "most streams ended early: {answered} bytes");
}

#[test]
fn vfio_user_survives() {
    let answered = feed(softib_pci::vfio_user::serve, |rng| {
        let flags = rng.choice([0, 0, 0, 1 << 4]).unwrap();
        let (command, body) = match rng.u8(..4) {
            0 => (rng.u16(..16), Vec::from_iter((0..rng.u8(..10)).map(|_| number(rng)))),
            1 => (8, vec![20, rng.choice([0x21, 0x24]).unwrap(), rng.u32(1..3), number(rng), number(rng)]),
            2 => (9, vec![number(rng), 0, rng.u32(..9), number(rng)]),
            _ => (10, vec![number(rng), 0, rng.u32(..9), 8, number(rng), number(rng)]),
        };
        vfio_user::message(command, flags, body.as_bytes())
    });
    assert!(answered > SEEDS * 16 * 30, "most streams ended early: {answered} bytes");
}
