//! As much of a guest's driver as it takes to make every kind of object, and to use it.
//!
//! The ICM and its one list of pages both map each page to itself, so an address is the same in all three.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use softib_mlx4::ConnectX3;
use softib_mlx4::abi::command::{Command, IcmChunk, Profile, opcode};
use softib_mlx4::abi::contexts::{
    CqContext, EqContext, QpContext, REGION_FREE, RegionContext, SrqContext, transport,
};
use softib_mlx4::abi::entries::{Control, Data, Link, NO_KEY};
use softib_mlx4::abi::{DOORBELL_BAR, REGISTER_BAR, doorbell, register};
use softib_pci::{Function, Ram};
use softib_wire::Lid;
use softib_wire::transport::Qpn;

pub const PAGE: u64 = 4096;
pub const RAM: u64 = 64 * PAGE;
/// The guest's RAM is the middle third of a file of this name.
pub const FILE_NAME: &str = "guest-under-test";
const UNTOUCHED: u8 = 0xa5;
const DEADLINE: Duration = Duration::from_secs(30);

// Where things are.
pub const MAILBOX: u64 = PAGE;
pub const PAGE_LIST: u64 = 2 * PAGE;
pub const REGIONS: u64 = 3 * PAGE;
/// The CQ's comes first, the SRQ's next, and then each QP's.
pub const RECORDS: u64 = 4 * PAGE;
pub const EQ: u64 = 5 * PAGE;
pub const CQ: u64 = 6 * PAGE;
pub const SRQ: u64 = 7 * PAGE;
const QUEUES: u64 = 8 * PAGE;
pub const DATA: u64 = 32 * PAGE;

pub const UAR: u32 = 9;
pub const LOG_CQ_SIZE: u8 = 6;
/// Of every queue of work requests.
pub const DEPTH: u16 = 8;
const STRIDE: u64 = 256;
/// For all of RAM, with no remote rights; for four pages at [`DATA`]; and for fast registration.
pub const KEYS: [u32; 3] = [0x200, 0x300, 0x400];
pub const ALL_RIGHTS: u8 = 0x1f;

/// The transport of each QP. The first four are QP0 and QP1 of two ports, and the last has the SRQ.
pub const QPS: [u8; 8] = {
    use transport::*;
    [MLX, MLX, MLX, MLX, RC, UC, UD, RC]
};
pub const RC: usize = 4;
pub const WITH_SRQ: usize = 7;

pub fn qpn(qp: usize) -> Qpn {
    Qpn::new(0x40 + qp as u32)
}

pub fn buffer(key: u32, address: u64, length: u32) -> [u8; 16] {
    Data { is_inline: false, length, lkey: key, address }.emit()
}

pub struct Driver {
    pub adapter: ConnectX3,
    pub file: File,
    pub lid: Lid,
    /// How many sends and receives each QP has had.
    posted: [[u16; 2]; QPS.len()],
}

impl Driver {
    pub fn open(directory: &Path, host: &str) -> Self {
        let file = File::from(softib_sys::shm::create(FILE_NAME, 3 * RAM).unwrap());
        file.write_all_at(&vec![UNTOUCHED; 3 * RAM as usize], 0).unwrap();
        let adapter = ConnectX3::open(directory, host, 0).unwrap();
        let mut driver = Self { adapter, file, lid: Lid(0), posted: Default::default() };
        driver.boot();
        driver
    }

    /// Resets the adapter, makes every object but the ordinary QPs, and waits for the port to be Active.
    pub fn boot(&mut self) {
        self.adapter.write(REGISTER_BAR, register::RESET, [0, 0, 0, 1]);
        let file = self.file.try_clone().unwrap().into();
        self.adapter.add_ram(Ram { address: 0, length: RAM, file, offset: RAM }).unwrap();
        self.write(0, &vec![0; RAM as usize]);
        self.posted = Default::default();
        self.write(
            PAGE_LIST,
            Vec::from_iter((0..RAM / PAGE).map(|page| (page * PAGE + 1).to_be_bytes())).as_flattened(),
        );
        for entry in 0..DEPTH {
            self.write(SRQ + u64::from(entry) * STRIDE, &Link { next: (entry + 1) % DEPTH }.emit());
        }
        use opcode::*;
        let objects = [(MAP_ICM, 1), (INIT_HCA, 0), (SW2HW_EQ, 4), (SW2HW_CQ, 1), (SW2HW_SRQ, 1)];
        let others =
            [(SW2HW_MPT, 2), (SW2HW_MPT, 3), (SW2HW_MPT, 4), (CONF_SPECIAL_QP, qpn(0).get()), (INIT_PORT, 1)];
        objects.into_iter().chain(others).for_each(|(opcode, modifier)| self.order(opcode, modifier));
        self.execute(Command { opcode: MAP_EQ, input: u64::MAX, modifier: 4, ..Command::default() });
        [0, 2].into_iter().for_each(|qp| self.connect(qp, Lid(0)));
        self.answer_manager();
    }

    /// Gives each SMP back to the adapter, as Linux does, and sends the response.
    fn answer_manager(&mut self) {
        const PORT_INFO: [u8; 2] = [0, 0x15];
        let (at, mut is_active) = (DATA + 8 * PAGE, false);
        for count in 0.. {
            self.write(at, &[0; 296]);
            self.post_receive(0, &buffer(KEYS[0], at, 296));
            self.work_until(|driver| driver.read::<1>(at + 40) != [0]);
            let request = self.read::<256>(at + 40);
            assert_eq!(self.command(opcode::MAD_IFC, 1, &request), 0);
            let mut response = self.read::<256>(MAILBOX);
            // It is returning, and this port has taken the first step.
            (response[4], response[6]) = (response[4] | 0x80, response[7]);
            self.write(at, &response);
            let headers = [&[0x80, 0, 0, 28, 0xf0, 2, 0xff, 0xff][..], &[0; 24]].concat();
            self.post_send(0, Control::default(), &[&headers[..], &buffer(KEYS[0], at, 256)].concat());
            self.adapter.work().unwrap();
            self.write(RECORDS, &u32::to_be_bytes(count + 1));
            if response[16..18] == PORT_INFO {
                self.lid = Lid(u16::from_be_bytes([response[80], response[81]]));
                is_active = response[96] & 15 == 4;
            }
            if is_active {
                break;
            }
        }
        // Tests begin with empty queues.
        self.write(RECORDS, &[0; 4]);
        [opcode::HW2SW_CQ, opcode::SW2HW_CQ].into_iter().for_each(|opcode| self.order(opcode, 1));
    }

    /// The sound contents of a command's mailbox.
    pub fn mailbox_for(&self, opcode: u16, modifier: u32) -> Vec<u8> {
        let list = |address: u64| address / PAGE * 8;
        let (log_size, log_stride, log_page) = (DEPTH.ilog2() as u8, STRIDE.ilog2() as u8 - 4, 0);
        match opcode {
            opcode::MAP_ICM => IcmChunk { icm_address: 0, first_page: 0, log_pages: 6 }.emit().into(),
            opcode::INIT_HCA => {
                Profile { log_group_hashes: 2, log_groups: 3, regions: REGIONS, page_lists: PAGE_LIST }
                    .emit()
                    .into()
            }
            opcode::SW2HW_EQ => {
                EqContext { log_size: 6, vector: 1, log_page, page_list: list(EQ) }.emit().into()
            }
            opcode::SW2HW_CQ | opcode::MODIFY_CQ => {
                let (page_list, doorbell_record) = (list(CQ), RECORDS);
                CqContext { log_size: LOG_CQ_SIZE, uar: UAR, eq: 4, log_page, page_list, doorbell_record }
                    .emit()
                    .into()
            }
            opcode::SW2HW_SRQ => {
                let (page_list, doorbell_record) = (list(SRQ), RECORDS + 4);
                SrqContext { log_size, log_stride, log_page, page_list, pd: 1, limit: 0, doorbell_record }
                    .emit()
                    .into()
            }
            opcode::SW2HW_MPT => {
                let region = RegionContext {
                    is_region: true,
                    rotated_key: modifier,
                    pd: 1,
                    ..RegionContext::default()
                };
                let (start, page_list) = (DATA, list(DATA));
                let region = match modifier {
                    2 => RegionContext { is_physical: true, length: u64::MAX, rights: 3, ..region },
                    4 => RegionContext { status: REGION_FREE, is_fast: true, most_pages: 4, ..region },
                    _ => RegionContext {
                        start,
                        length: 4 * PAGE,
                        page_list,
                        page_shift: 12,
                        rights: ALL_RIGHTS,
                        ..region
                    },
                };
                region.emit().into()
            }
            _ => {
                let qp = modifier as usize % QPS.len();
                let context = QpContext {
                    transport: QPS[qp],
                    pd: 1,
                    mtu: 3,
                    rq_log_size: log_size,
                    rq_log_stride: log_stride,
                    sq_log_size: log_size,
                    sq_log_stride: log_stride,
                    uar: UAR,
                    dest_qpn: qpn(qp),
                    dlid: self.lid,
                    timeout: 8,
                    is_privileged: true,
                    send_cq: 1,
                    takes_reads: true,
                    takes_writes: true,
                    takes_atomics: true,
                    min_rnr_timer: 1,
                    recv_cq: 1,
                    doorbell_record: RECORDS + 8 + 4 * qp as u64,
                    has_srq: qp == WITH_SRQ,
                    srq: 1,
                    page_list: list(QUEUES + qp as u64 * PAGE),
                    ..QpContext::default()
                };
                context.emit().into()
            }
        }
    }

    /// Takes a QP to RTS, connected to the one with the same number at `dlid`.
    pub fn connect(&mut self, qp: usize, dlid: Lid) {
        (0..u64::from(DEPTH))
            .for_each(|entry| self.write(QUEUES + qp as u64 * PAGE + entry * STRIDE, &[0x80]));
        for opcode in [opcode::RST2INIT_QP, opcode::INIT2RTR_QP, opcode::RTR2RTS_QP] {
            let context = QpContext::parse(&self.mailbox_for(opcode, qpn(qp).get()).try_into().unwrap());
            assert_eq!(self.command(opcode, qpn(qp).get(), &QpContext { dlid, ..context }.emit()), 0);
        }
    }

    /// Gives a sound command, which must succeed.
    pub fn order(&mut self, opcode: u16, modifier: u32) {
        assert_eq!(
            self.command(opcode, modifier, &self.mailbox_for(opcode, modifier)),
            0,
            "command {opcode:#x}"
        );
    }

    /// Returns its status.
    pub fn command(&mut self, opcode: u16, modifier: u32, mailbox: &[u8]) -> u8 {
        self.write(MAILBOX, mailbox);
        self.execute(Command { opcode, modifier, input: MAILBOX, output: MAILBOX, ..Command::default() })
    }

    pub fn execute(&mut self, command: Command) -> u8 {
        let status = |driver: &mut Self| driver.adapter.read(REGISTER_BAR, register::COMMAND + 24);
        self.work_until(|driver| status(driver)[1] >> 7 == 0);
        let words = Command { is_running: true, ..command }.emit();
        for (offset, word) in (register::COMMAND..).step_by(4).zip(words.as_chunks().0) {
            self.adapter.write(REGISTER_BAR, offset, *word);
        }
        self.work_until(|driver| status(driver)[1] >> 7 == 0);
        status(self)[0]
    }

    #[track_caller]
    pub fn work_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            self.adapter.work().unwrap();
            assert!(start.elapsed() < DEADLINE, "the adapter never did it");
            std::thread::yield_now();
        }
    }

    /// It sets the owner's bit, and the count of segments unless that is given.
    pub fn post_send(&mut self, qp: usize, control: Control, segments: &[u8]) {
        let count = self.count(qp, 0);
        let length = if control.segments == 0 { 1 + segments.len() as u8 / 16 } else { control.segments };
        let control = Control { owner: count & DEPTH != 0, segments: length, ..control };
        self.write(
            QUEUES + qp as u64 * PAGE + u64::from(count % DEPTH) * STRIDE,
            &[&control.emit(), segments].concat(),
        );
        self.ring(doorbell::SEND, qpn(qp).get() << 8);
    }

    pub fn post_receive(&mut self, qp: usize, entries: &[u8]) {
        let count = self.count(qp, 1);
        let (first, record) = match qp {
            WITH_SRQ => (SRQ + 16, RECORDS + 4),
            _ => (QUEUES + qp as u64 * PAGE + u64::from(DEPTH) * STRIDE, RECORDS + 8 + 4 * qp as u64),
        };
        self.write(first + u64::from(count % DEPTH) * STRIDE, &[entries, &buffer(NO_KEY, 0, 0)].concat());
        self.write(record, &u32::from(count.wrapping_add(1)).to_be_bytes());
    }

    fn count(&mut self, qp: usize, side: usize) -> u16 {
        let count = &mut self.posted[qp][side];
        std::mem::replace(count, count.wrapping_add(1))
    }

    pub fn ring(&mut self, doorbell: u32, value: u32) {
        self.adapter.write(DOORBELL_BAR, UAR * PAGE as u32 + doorbell, value.to_be_bytes());
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        assert!(address + bytes.len() as u64 <= RAM);
        self.file.write_all_at(bytes, RAM + address).unwrap();
    }

    pub fn read<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, RAM + address).unwrap();
        bytes
    }

    pub fn assert_only_ram_was_written(&self) {
        let mut outside = vec![0; RAM as usize];
        for offset in [0, 2 * RAM] {
            self.file.read_exact_at(&mut outside, offset).unwrap();
            assert!(outside == [UNTOUCHED; RAM as usize], "the adapter wrote outside the guest's RAM");
        }
    }
}
