//! Plays QEMU's proxy and its qtest socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use softib_pci::{Error, Qtest, proxy};
use zerocopy::IntoBytes;

use crate::rig::*;

pub const BAR0: u64 = 0xfe00_0000;
pub const BAR2: u64 = 0xfd00_0000;
const MSIX_CONTROL: u32 = 0x42;

pub fn message(command: u32, body: &[u8]) -> Vec<u8> {
    [[command, 0].as_bytes(), (body.len() as u64).as_bytes(), body].concat()
}

struct Qemu {
    socket: UnixStream,
    qtest: BufReader<UnixStream>,
    function: Observer,
    server: JoinHandle<Result<(), Error>>,
}

impl Qemu {
    /// With the BARs placed, and MSI-X enabled.
    fn start() -> Self {
        let ((socket, theirs), (qtest, their_qtest)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        [&socket, &qtest].iter().for_each(|socket| socket.set_read_timeout(Some(LIMIT)).unwrap());
        let (mut served, function) = TestFunction::new();
        let server = thread::spawn(move || proxy::serve(&mut served, theirs, &Qtest::new(their_qtest)));
        let qemu = Self { socket, qtest: BufReader::new(qtest), function, server };
        qemu.configure(0x10, BAR0 as u32, 4);
        qemu.configure(0x18, BAR2 as u32, 4);
        qemu.configure(MSIX_CONTROL, 0x8000, 2);
        qemu
    }

    fn reply(&self) -> u64 {
        let mut reply = [0u64; 3];
        (&self.socket).read_exact(reply.as_mut_bytes()).unwrap();
        assert_eq!(reply[..2], [1, 8]);
        reply[2]
    }

    fn call(&self, command: u32, body: &[u8]) -> u64 {
        send(&self.socket, &message(command, body), &[]).unwrap();
        self.reply()
    }

    fn configure(&self, offset: u32, value: u32, size: u32) {
        self.call(2, [offset, value, size].as_bytes());
    }

    fn configuration(&self, offset: u32) -> u64 {
        self.call(3, [offset, 0, 4].as_bytes())
    }

    fn write(&self, address: u64, value: u64, size: u64) {
        self.call(4, [address, value, size].as_bytes());
    }

    fn read(&self, address: u64, size: u64) -> u64 {
        self.call(5, [address, 0, size].as_bytes())
    }

    fn map(&self, parts: &[([u64; 3], BorrowedFd<'_>)]) {
        let mut body = [[0; 8]; 3];
        for (index, (part, _)) in parts.iter().enumerate() {
            (0..3).for_each(|field| body[field][index] = part[field]);
        }
        send(&self.socket, &message(0, body.as_bytes()), &Vec::from_iter(parts.iter().map(|part| part.1)))
            .unwrap();
    }

    /// Its message's data is its number.
    fn set_vector(&self, number: u64, address: u64, is_masked: bool) {
        let entry = BAR0 + u64::from(DESCRIPTION.vector_table) + 16 * number;
        self.write(entry, address, 8);
        self.write(entry + 8, u64::from(is_masked) << 32 | number, 8);
    }

    fn raise(&self, number: u64) {
        self.write(BAR2 + u64::from(RAISE), number, 4);
    }

    fn pending(&self) -> u64 {
        self.read(BAR0 + u64::from(DESCRIPTION.pending_bits), 8)
    }

    fn interrupt(&mut self) -> String {
        let mut line = String::new();
        self.qtest.read_line(&mut line).unwrap();
        self.qtest.get_ref().write_all(b"OK\n").unwrap();
        line
    }
}

#[test]
fn the_configuration_space_describes_the_function_and_sizes_its_bars() {
    let qemu = Qemu::start();
    (0..0x100).step_by(4).for_each(|offset| qemu.configure(offset, !0, 4));
    let read =
        [0, 8, 0x10, 0x14, 0x18, 0x34, 0x40, 0x44, 0x48, 0x100].map(|offset| qemu.configuration(offset));
    assert_eq!(
        read,
        [0x5678_1234, 0x0207_0002, 0xffff_0000, 0, 0xfff0_0000, 0x40, 0xc027_0011, 0x8000, 0x9000, 0]
    );
    qemu.call(7, &[]);
    assert_eq!((qemu.function.next(), qemu.configuration(0x40)), (Call::Reset, 0x0027_0011));
    drop(qemu.socket);
    qemu.server.join().unwrap().unwrap();
}

#[test]
fn accesses_reach_the_function_as_whole_words() {
    let qemu = Qemu::start();
    assert_eq!(qemu.read(BAR2 + 0x1230, 8), 0x1236_0000_1232);
    assert_eq!(qemu.read(BAR0 + 0x1231, 1), 0x12);
    assert_eq!([qemu.read(BAR0 - 4, 4), qemu.read(BAR0 + 0xfffc, 8)], [0xffff_ffff, !0]);
    qemu.write(BAR0 + 0x40, 1, 2);
    qemu.write(BAR0 + 0x42, 1, 4);
    qemu.write(BAR2 + 0x20, 7 << 32 | 6, 8);
    assert_eq!(
        [qemu.function.next(), qemu.function.next()],
        [Call::Write(2, 0x20, 6), Call::Write(2, 0x24, 7)]
    );
}

#[test]
fn only_changes_to_the_memory_map_reach_the_function() {
    let (qemu, ram) = (Qemu::start(), memory());
    let [low, high, other] = [[0, 0x1000, 0], [1 << 32, 0x2000, 0x1000], [0x8000, 0x1000, 0x4000]];
    let added = |[address, length, offset]: [u64; 3]| Call::AddRam { address, length, offset };
    qemu.map(&[(low, ram.as_fd()), (high, ram.as_fd())]);
    qemu.map(&[(low, ram.as_fd()), (high, ram.as_fd())]);
    qemu.map(&[(other, ram.as_fd()), (high, ram.as_fd())]);
    qemu.call(7, &[]);
    let calls = [(); 5].map(|()| qemu.function.next());
    assert_eq!(calls, [added(low), added(high), Call::RemoveRam(0, 0x1000), added(other), Call::Reset]);
}

#[test]
fn a_masked_vector_waits_and_one_that_points_elsewhere_is_dropped() {
    let mut qemu = Qemu::start();
    qemu.set_vector(35, 0xfee0_1000, true);
    qemu.set_vector(1, BAR2, false);
    [35, 35, 1, 40].into_iter().for_each(|number| qemu.raise(number));
    assert_eq!(qemu.pending(), 1 << 35);
    qemu.configure(MSIX_CONTROL, 0xc000, 2);
    qemu.set_vector(35, 0xfee0_1000, false);
    assert_eq!(qemu.pending(), 1 << 35);
    assert!(!is_readable(qemu.qtest.get_ref(), Duration::ZERO));
    qemu.configure(MSIX_CONTROL, 0x8000, 2);
    assert_eq!((qemu.interrupt(), qemu.pending()), ("writel 0xfee01000 0x00000023\n".to_owned(), 0));
}

#[test]
fn the_function_works_at_its_deadline_and_when_woken_even_during_half_a_message() {
    let mut qemu = Qemu::start();
    [2, WAKE_VECTOR].into_iter().for_each(|number| qemu.set_vector(number.into(), 0xfee0_0000, false));
    qemu.write(BAR2 + u64::from(RAISE_LATER), 2, 4);
    let read = message(5, [BAR2, 0, 4].as_bytes());
    send(&qemu.socket, &read[..20], &[]).unwrap();
    assert_eq!(qemu.interrupt(), "writel 0xfee00000 0x00000002\n");
    qemu.function.wake();
    assert_eq!(qemu.interrupt(), "writel 0xfee00000 0x00000003\n");
    send(&qemu.socket, &read[20..], &[]).unwrap();
    assert_eq!(qemu.reply(), 2);
}

#[test]
fn a_qtest_that_falls_behind_stops_nothing_and_loses_no_vector() {
    let mut qemu = Qemu::start();
    (0..2).for_each(|number| qemu.set_vector(number, 0xfee0_0000, false));
    (0..2000).for_each(|_| qemu.raise(0));
    qemu.raise(1);
    assert_eq!(qemu.pending(), 0b11);
    assert!((0..100).any(|_| qemu.interrupt().ends_with("1\n")));
}

#[test]
fn serving_ends_with_the_functions_error_or_with_what_was_wrong() {
    let ending = |bytes: &[u8]| {
        let qemu = Qemu::start();
        send(&qemu.socket, bytes, &[]).unwrap();
        qemu.server.join().unwrap().unwrap_err().to_string()
    };
    assert_eq!(ending(&message(4, [BAR2 + u64::from(POWER_OFF), 0, 4].as_bytes())), "no power");
    assert_eq!(ending(&message(9, &[])), "QEMU sent the unknown proxy command 9");
    assert_eq!(ending(&message(5, &[0; 3])), "QEMU sent a BAR access in only 3 bytes");
    assert_eq!(ending(&message(5, [BAR2, 0, 9].as_bytes())), "QEMU sent an access of 9 bytes");
    assert!(ending([5, u64::MAX].as_bytes()).contains("impossible size"));
}
