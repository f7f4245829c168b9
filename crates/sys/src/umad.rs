//! libibumad, loaded at run time, so that only the commands that use it need it installed.
//!
//! Unlike the rest of this crate, this goes through libc. ibsim, and a host of our own fabric, stand
//! in for the kernel by replacing libc's functions.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_uint, c_void};
use std::io;
use std::time::Duration;

use softib_wire::smp::capability;

use crate::probe;

pub const LIBRARY: &CStr = c"libibumad.so.3";

const NAME_SIZE: usize = 20;
const MAX_ADAPTERS: usize = 256;
const MAD_SIZE: usize = 256;

/// `umad_port_t`.
#[repr(C)]
struct RawPort {
    adapter: [u8; NAME_SIZE],
    number: c_int,
    _addresses_and_state: [c_uint; 5],
    physical_state: c_uint,
    _rate: c_uint,
    /// Big-endian, as the GUID is.
    capability_mask: u32,
    _gid_prefix: u64,
    guid: u64,
    _pkey_count: c_uint,
    _pkeys: *mut u16,
    link_layer: [u8; NAME_SIZE],
}

/// Offsets in `ib_user_mad_t`, which comes before each MAD.
mod header {
    pub const STATUS: usize = 4;
    pub const QPN: usize = 20;
    pub const QKEY: usize = 24;
    pub const LID: usize = 28;
    pub const SL: usize = 30;
    pub const PATH_BITS: usize = 31;
    pub const HAS_GRH: usize = 32;
    pub const HOP_LIMIT: usize = 34;
    pub const GID: usize = 36;
    /// The header's older form ends here.
    pub const PKEY_INDEX: usize = 56;
    pub const SIZE: usize = 64;
}

macro_rules! functions {
    ($($name:ident: fn($($argument:ty),*) -> $result:ty,)*) => {
        /// The library's functions. It is never unloaded.
        #[derive(Clone, Copy)]
        pub struct Library {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Library {
            fn resolve(library: &probe::Library) -> io::Result<Self> {
                Ok(Self {$($name: {
                    let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                    let address = library.address(name.map_err(io::Error::other)?)?;
                    // SAFETY: this is the function's type in `umad.h`, which the soname fixes.
                    unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) -> $result>(address) }
                },)*})
            }
        }
    };
}

functions! {
    umad_init: fn() -> c_int,
    umad_get_cas_names: fn(*mut [u8; NAME_SIZE], c_int) -> c_int,
    umad_get_port: fn(*const c_char, c_int, *mut RawPort) -> c_int,
    umad_release_port: fn(*mut RawPort) -> c_int,
    umad_get_issm_path: fn(*const c_char, c_int, *mut u8, c_int) -> c_int,
    umad_open_port: fn(*const c_char, c_int) -> c_int,
    umad_size: fn() -> usize,
    umad_register: fn(c_int, c_int, c_int, u8, *mut c_long) -> c_int,
    umad_send: fn(c_int, c_int, *mut c_void, c_int, c_int, c_int) -> c_int,
    umad_poll: fn(c_int, c_int) -> c_int,
    umad_recv: fn(c_int, *mut c_void, *mut c_int, c_int) -> c_int,
}

/// A port of one of this host's adapters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalPort {
    pub adapter: CString,
    pub number: u8,
    pub guid: u64,
    pub has_link: bool,
    pub is_ethernet: bool,
    /// False if its capabilities say IsSMDisabled, as those of a port that carries only GMPs do.
    pub takes_smps: bool,
}

/// The other end of a MAD.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub lid: u16,
    pub qpn: u32,
    pub sl: u8,
    pub pkey_index: u16,
    pub path_bits: u8,
    pub gid: Option<[u8; 16]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Agent(c_int);

/// An open umad device. It stays open until the process ends, because ibsim's library crashes if a
/// MAD arrives after it is closed.
pub struct Device {
    library: Library,
    descriptor: c_int,
    header_size: usize,
    /// Words, since the library reads the header as a structure.
    buffer: Vec<u64>,
}

/// While this lives, its port says that a subnet manager runs on it.
pub struct IsSm(c_int);

impl Library {
    pub fn load() -> io::Result<Self> {
        let library = Self::resolve(&probe::Library::load(LIBRARY)?)?;
        // SAFETY: it takes no arguments.
        checked(|| unsafe { (library.umad_init)() })?;
        Ok(library)
    }

    /// In order of adapter and number.
    pub fn ports(&self) -> Vec<LocalPort> {
        let mut names = vec![[0; NAME_SIZE]; MAX_ADAPTERS];
        // SAFETY: there is room for that many names.
        let count = unsafe { (self.umad_get_cas_names)(names.as_mut_ptr(), MAX_ADAPTERS as c_int) };
        let names = names.iter().take(count.try_into().unwrap_or(0));
        let mut ports = Vec::new();
        for adapter in names.filter_map(|name| CStr::from_bytes_until_nul(name).ok()) {
            // 0 means any port. It finds a switch's port 0, and ibsim's only port, whatever its number.
            ports.extend(self.port(adapter, 0));
            ports.extend((1..u8::MAX).map_while(|number| self.port(adapter, number)));
        }
        ports.sort_by(|a, b| (&a.adapter, a.number).cmp(&(&b.adapter, b.number)));
        ports.dedup();
        ports
    }

    fn port(&self, adapter: &CStr, number: u8) -> Option<LocalPort> {
        const LINK_UP: c_uint = 5;
        // SAFETY: zero is a value of every field.
        let mut raw: RawPort = unsafe { std::mem::zeroed() };
        // SAFETY: the name is a C string, and the structure is the library's.
        checked(|| unsafe { (self.umad_get_port)(adapter.as_ptr(), number.into(), &mut raw) }).ok()?;
        // SAFETY: the call above filled it in. Only its P_Keys are freed, and they are not read.
        unsafe { (self.umad_release_port)(&mut raw) };
        Some(LocalPort {
            adapter: CStr::from_bytes_until_nul(&raw.adapter).ok()?.to_owned(),
            number: raw.number.try_into().ok()?,
            guid: u64::from_be(raw.guid),
            has_link: raw.physical_state == LINK_UP,
            is_ethernet: raw.link_layer.starts_with(b"Ethernet"),
            takes_smps: u32::from_be(raw.capability_mask) & capability::SM_DISABLED == 0,
        })
    }

    pub fn open(&self, port: &LocalPort) -> io::Result<Device> {
        // SAFETY: the name is a C string.
        let descriptor =
            checked(|| unsafe { (self.umad_open_port)(port.adapter.as_ptr(), port.number.into()) })?;
        // SAFETY: it takes no arguments. Its answer is final only once a port is open.
        let header_size = unsafe { (self.umad_size)() };
        Ok(Device { library: *self, descriptor, header_size, buffer: Vec::new() })
    }

    /// Fails with [`io::ErrorKind::WouldBlock`] if another process has it.
    pub fn claim_is_sm(&self, port: &LocalPort) -> io::Result<IsSm> {
        let mut path = [0; 256];
        let (adapter, room) = (port.adapter.as_ptr(), path.len() as c_int - 1);
        // SAFETY: the name is a C string, and the path has that much room.
        checked(|| unsafe {
            (self.umad_get_issm_path)(adapter, port.number.into(), path.as_mut_ptr(), room)
        })?;
        let flags = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC;
        // SAFETY: the path's last byte is still a NUL.
        checked(|| unsafe { libc::open(path.as_ptr().cast(), flags) }).map(IsSm)
    }
}

impl Device {
    /// The agent gets the responses to its own requests, and others' requests with these methods.
    pub fn register(&mut self, class: u8, version: u8, methods: &[u8], rmpp: bool) -> io::Result<Agent> {
        const BITS: usize = c_long::BITS as usize;
        let mut mask: [c_long; 128 / BITS] = Default::default();
        for method in methods.iter().map(|&method| usize::from(method & 0x7f)) {
            mask[method / BITS] |= 1 << (method % BITS);
        }
        let (register, mask) = (self.library.umad_register, mask.as_mut_ptr());
        // SAFETY: the mask has the 16 bytes that the library reads.
        checked(|| unsafe { register(self.descriptor, class.into(), version.into(), rmpp.into(), mask) })
            .map(Agent)
    }

    /// A response is let in only within `timeout`. `retries` also applies to each segment of a transfer.
    pub fn send(
        &mut self,
        agent: Agent,
        to: &Address,
        mad: &[u8],
        timeout: Duration,
        retries: u8,
    ) -> io::Result<()> {
        let length = c_int::try_from(mad.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
        let (start, library, descriptor) = (self.header_size, self.library, self.descriptor);
        let bytes = self.bytes(mad.len());
        bytes[..header::SIZE].fill(0);
        let mut put = |offset: usize, field: &[u8]| bytes[offset..][..field.len()].copy_from_slice(field);
        put(header::QPN, &to.qpn.to_be_bytes());
        put(header::QKEY, &if to.qpn == 0 { 0 } else { softib_wire::transport::GENERAL_QKEY }.to_be_bytes());
        put(header::LID, &to.lid.to_be_bytes());
        put(header::SL, &[to.sl]);
        put(header::PATH_BITS, &[to.path_bits]);
        put(header::PKEY_INDEX, &to.pkey_index.to_ne_bytes());
        if let Some(gid) = &to.gid {
            put(header::HAS_GRH, &[1]);
            put(header::HOP_LIMIT, &[u8::MAX]);
            put(header::GID, gid);
        }
        put(start, mad);
        let (buffer, timeout) = (bytes.as_mut_ptr().cast(), milliseconds(timeout));
        // SAFETY: the buffer is aligned, and holds a header and `length` bytes.
        checked(|| unsafe {
            (library.umad_send)(descriptor, agent.0, buffer, length, timeout, retries.into())
        })?;
        Ok(())
    }

    /// Waits for a MAD or a whole transfer. Gives `None` sooner if a signal arrives, or if what
    /// arrives is a request of our own that went unanswered.
    pub fn receive(&mut self, timeout: Duration) -> io::Result<Option<(Address, Vec<u8>)>> {
        let (start, library, descriptor) = (self.header_size, self.library, self.descriptor);
        // SAFETY: it takes no pointers. A broken device counts as ready, so the read reports it.
        if unsafe { (library.umad_poll)(descriptor, milliseconds(timeout)) } < 0 {
            return Ok(None);
        }
        let mut room = MAD_SIZE;
        loop {
            let (bytes, mut length) = (self.bytes(room), room as c_int);
            // SAFETY: the buffer is aligned, and has room for a header and `length` bytes.
            let result = checked(|| unsafe {
                (library.umad_recv)(descriptor, bytes.as_mut_ptr().cast(), &mut length, 0)
            });
            let length = usize::try_from(length).unwrap_or(0);
            match result {
                Ok(_) if field(bytes, header::STATUS) != [0; 4] => return Ok(None),
                Ok(_) => {
                    return Ok(Some((source(&bytes[..start]), bytes[start..][..length.min(room)].to_vec())));
                }
                Err(error) => match error.raw_os_error() {
                    Some(libc::ENOSPC) if length > room => room = length,
                    Some(libc::EAGAIN | libc::EINTR) => return Ok(None),
                    _ => return Err(error),
                },
            }
        }
    }

    /// Room for a header and `length` bytes.
    fn bytes(&mut self, length: usize) -> &mut [u8] {
        self.buffer.resize((self.header_size.max(header::SIZE) + length).div_ceil(size_of::<u64>()), 0);
        // SAFETY: the words are initialised and borrowed for as long, and any bytes make a word.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.as_mut_ptr().cast(), size_of_val(&*self.buffer)) }
    }
}

/// Waits until one of the devices may have a MAD, a signal arrives, or the time is up. ibsim can wait for only one.
pub fn wait_for_any<'a>(devices: impl IntoIterator<Item = &'a Device>, timeout: Duration) {
    let waiting = |device: &Device| libc::pollfd { fd: device.descriptor, events: libc::POLLIN, revents: 0 };
    let mut descriptors: Vec<_> = devices.into_iter().map(waiting).collect();
    // SAFETY: the pointer and the count are those of one vector.
    unsafe { libc::poll(descriptors.as_mut_ptr(), descriptors.len() as libc::nfds_t, milliseconds(timeout)) };
}

impl Drop for IsSm {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours alone. It may be one that only a preloaded library knows.
        unsafe { libc::close(self.0) };
    }
}

fn source(bytes: &[u8]) -> Address {
    let has_index = bytes.len() > header::PKEY_INDEX;
    Address {
        lid: u16::from_be_bytes(field(bytes, header::LID)),
        qpn: u32::from_be_bytes(field(bytes, header::QPN)),
        sl: bytes[header::SL],
        pkey_index: if has_index { u16::from_ne_bytes(field(bytes, header::PKEY_INDEX)) } else { 0 },
        path_bits: bytes[header::PATH_BITS],
        gid: (bytes[header::HAS_GRH] != 0).then(|| field(bytes, header::GID)),
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

fn milliseconds(time: Duration) -> c_int {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX)
}

/// The library returns a negated errno of its own choosing. That of the failed system call says more.
fn checked(call: impl FnOnce() -> c_int) -> io::Result<c_int> {
    // SAFETY: each thread has its own errno.
    unsafe { *libc::__errno_location() = 0 };
    let result = call();
    if result >= 0 {
        return Ok(result);
    }
    let errno = io::Error::last_os_error().raw_os_error().filter(|&errno| errno != 0);
    Err(io::Error::from_raw_os_error(errno.unwrap_or(-result)))
}
