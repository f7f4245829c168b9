//! A guest that does whatever some bytes say. It starts from sound commands and requests and then damages them, since
//! random ones would seldom get past the first check. The seeded tests and the fuzz target both use it.

use std::path::Path;

use softib_mlx4::abi::command::{Command, GroupHeader, opcode};
use softib_mlx4::abi::entries::{
    Control, Destination, FastRegistration, Invalidation, RemoteAddress, wqe_opcode,
};
use softib_mlx4::abi::{DOORBELL_BAR, REGISTER_BAR, doorbell, register};
use softib_pci::{Function, Ram};
use softib_wire::Gid;
use softib_wire::transport::Qpn;

use super::driver::*;

/// The guest never has these bytes, so finding them in its RAM shows a read outside it.
const SECRET: [u8; 16] = *b"not for a guest!";
const MGID: [u8; 16] = [0xff; 16];

pub struct Hostile {
    driver: Driver,
    /// Memory of the adapter's own process.
    secret: Vec<[u8; 16]>,
}

/// Zeros follow the last of its bytes.
struct Choices<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// Addresses and lengths at the edges, and those that would lead to the secret.
    edges: Vec<u64>,
}

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.bytes.next().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[usize::from(self.byte()) % among.len()]
    }

    fn number(&mut self) -> u64 {
        match self.byte() % 4 {
            0 => self.byte().into(),
            1 => DATA + 64 * u64::from(self.byte()),
            2 => self.pick(&self.edges.clone()),
            _ => u64::from_be_bytes([(); 8].map(|()| self.byte())),
        }
    }

    /// Half the time it changes nothing.
    fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        for _ in 0..self.pick(&[0, 0, 0, 1, 1, 3]) {
            let (at, size) = (usize::from(self.byte()) % bytes.len().max(1), self.pick(&[1, 4, 8]));
            let new = self.number().to_be_bytes();
            bytes.iter_mut().skip(at / size * size).zip(&new[8 - size..]).for_each(|(old, new)| *old = *new);
        }
        bytes
    }

    fn buffer(&mut self) -> [u8; 16] {
        buffer(self.pick(&KEYS), DATA + 32 * u64::from(self.byte()), self.pick(&[8, 8, 256, 300, 5000]))
    }
}

impl Hostile {
    pub fn new(directory: &Path) -> Self {
        Self { driver: Driver::open(directory, "node1"), secret: vec![SECRET; 1024] }
    }

    /// Panics if the adapter does, or hangs, or reaches outside the guest's RAM, or does not recover when it is reset.
    pub fn play(&mut self, bytes: &[u8]) {
        (RC..QPS.len()).for_each(|qp| self.driver.connect(qp, self.driver.lid));
        let (secret, limit) = (self.secret.as_ptr() as u64, 1 << 39);
        let mut edges =
            vec![0, RAM - 8, RAM, RAM - PAGE, limit - PAGE, limit, 1 << 31, u64::MAX, u64::MAX - PAGE];
        edges.extend(places_of_ram().flat_map(|base| [secret, secret.wrapping_sub(base)]));
        let mut choices = Choices { bytes: bytes.iter(), edges };
        while choices.bytes.len() != 0 {
            self.step(&mut choices);
            self.driver.adapter.work().unwrap();
            while self.driver.adapter.poll_interrupt().is_some() {}
        }
        let ram = Vec::from_iter((0..RAM / PAGE).flat_map(|page| self.driver.read::<4096>(page * PAGE)));
        let is_secret = |bytes: &[u8]| bytes.windows(SECRET.len()).any(|window| window == SECRET);
        assert!(!is_secret(&ram) || is_secret(bytes), "the guest has read the adapter's memory");
        assert!(self.secret.iter().all(|part| *part == SECRET), "the guest has written the adapter's memory");
        self.driver.assert_only_ram_was_written();
        self.driver.boot();
    }

    fn step(&mut self, choices: &mut Choices<'_>) {
        let (driver, qp) = (&mut self.driver, usize::from(choices.byte()) % QPS.len());
        match choices.byte() % 16 {
            0..=2 => command(driver, choices, qp),
            3..=8 => send(driver, choices, qp),
            9..=11 => {
                let entries = [choices.buffer(), choices.buffer()].concat();
                driver.post_receive(qp, &choices.damage(entries));
            }
            12 => {
                let table = choices.pick(&[PAGE_LIST, PAGE_LIST + 256, REGIONS + 128, RECORDS, SRQ, DATA]);
                driver.write(table + 4 * u64::from(choices.byte() % 64), &choices.number().to_be_bytes());
            }
            13 => {
                let offset = choices.pick(&[doorbell::SEND, doorbell::CQ_REQUEST, doorbell::CQ_POLLED]);
                driver.ring(offset, choices.number() as u32);
                driver.adapter.write(
                    DOORBELL_BAR,
                    PAGE as u32 + doorbell::EQS,
                    (choices.number() as u32).to_be_bytes(),
                );
            }
            14 => {
                let (bar, base) =
                    choices.pick(&[(REGISTER_BAR, register::COMMAND), (DOORBELL_BAR, 0), (5, u32::MAX)]);
                let offset = base.wrapping_add(choices.number() as u32) & !3;
                driver.adapter.write(bar, offset, (choices.number() as u32).to_be_bytes());
                driver.adapter.read(bar, offset);
            }
            _ if qp == 0 => driver.adapter.remove_ram(choices.number(), choices.number()),
            _ => {
                let (address, file) = (choices.number(), driver.file.try_clone().unwrap().into());
                let _ = driver.adapter.add_ram(Ram {
                    address,
                    length: choices.number().min(RAM),
                    file,
                    offset: RAM,
                });
            }
        }
    }
}

/// Where this process may have the guest's physical address 0.
fn places_of_ram() -> impl Iterator<Item = u64> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let start = |line: &str| u64::from_str_radix(line.split('-').next()?, 16).ok();
    Vec::from_iter(maps.lines().filter(|line| line.contains(FILE_NAME)).filter_map(start)).into_iter()
}

fn command(driver: &mut Driver, choices: &mut Choices<'_>, qp: usize) {
    let opcode = match choices.byte() {
        low @ ..0xf0 => u16::from(low % 0x60),
        high => 0xf00 | u16::from(high),
    };
    let any = choices.number() as u32;
    let modifier = choices.pick(&[1, 2, 3, 4, qpn(qp).get(), qpn(qp).get(), any]);
    let mailbox = match opcode {
        opcode::WRITE_MCG => {
            let header = GroupHeader { next: any % 8, members: 1, mgid: Gid::from_bytes(MGID) };
            [&header.emit()[..], &qpn(qp).get().to_be_bytes()].concat()
        }
        _ => driver.mailbox_for(opcode, modifier),
    };
    driver.write(MAILBOX, &choices.damage(mailbox));
    let command = Command {
        opcode,
        modifier,
        input: MAILBOX,
        output: MAILBOX,
        wants_event: true,
        ..Command::default()
    };
    driver.execute(Command::parse(&choices.damage(command.emit().into()).try_into().unwrap()));
}

fn send(driver: &mut Driver, choices: &mut Choices<'_>, qp: usize) {
    use wqe_opcode::*;
    let one_sided = [WRITE, WRITE_WITH_IMMEDIATE, READ, COMPARE_SWAP, FETCH_ADD, MASKED_COMPARE_SWAP];
    let others = [SEND, SEND_WITH_IMMEDIATE, SEND_WITH_INVALIDATE, FAST_REGISTER, INVALIDATE, NOP];
    let (opcode, key) = (choices.pick([one_sided, others].as_flattened()), choices.pick(&KEYS));
    let remote = RemoteAddress { address: DATA + 8 * u64::from(choices.byte()), rkey: key }.emit();
    let (dlid, dgid) = (driver.lid, Gid::from_bytes(MGID));
    let headers: Vec<u8> = match (qp, opcode) {
        (..RC, _) => [&[0x80, 0, 0, 28, 0, 2], &dlid.0.to_be_bytes()[..], &[0; 24]].concat(),
        (6, _) => {
            let (qpn, is_global) = choices.pick(&[(qpn(qp), false), (Qpn::MULTICAST, true)]);
            Destination { port: 1, pd: 1, dlid, dgid, qpn, is_global, ..Destination::default() }.emit().into()
        }
        (_, FAST_REGISTER) => {
            let (page_list, length) = (PAGE_LIST + DATA / PAGE * 8, 4 * PAGE);
            FastRegistration { rights: ALL_RIGHTS, key, page_list, start: DATA, length, page_shift: 12 }
                .emit()
                .into()
        }
        (_, INVALIDATE) => Invalidation { key }.emit().into(),
        (_, WRITE | WRITE_WITH_IMMEDIATE | READ) => remote.into(),
        _ if one_sided.contains(&opcode) => [remote, [0xff; 16]].concat(),
        _ => Vec::new(),
    };
    let control = Control { opcode, is_signalled: true, detail: key, ..Control::default() };
    let wqe = [&control.emit()[..], &headers, &choices.buffer()].concat();
    let wqe = choices.damage(wqe);
    let (control, segments) = wqe.split_first_chunk().unwrap();
    driver.post_send(qp, Control::parse(control), segments);
}
