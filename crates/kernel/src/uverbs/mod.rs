//! The uverbs character device: the commands that libibverbs writes to it.
//!
//! The stock rxe provider sends them. Its rings and its data path are never used: as objects are
//! created, the [`Program`] points libibverbs' public function tables at the adapter instead.

mod abi;
mod command;
mod daemon;
mod device;
mod objects;
mod qp;

use std::cell::Cell;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use rustix::io::Errno;
use softib_hca::{CompletionChannel, Context, VerbError};
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;
use softib_wire::transport::Qpn;

use self::command::Command;
pub use self::daemon::{idle_ring, open_for_driver};

/// The name of the anonymous file behind an open device's descriptor.
pub const FILE_NAME: &str = "softib-uverbs";

/// What a command needs of the process that wrote it.
pub trait Program {
    fn memory(&self) -> ProgramMemory;
    /// The device is open. The provider will map `rings` through the descriptor that it writes to.
    fn install(&self, context: Arc<Context>, rings: OwnedFd) -> Result<(), VerbError>;
    /// Gives the program a descriptor, which stands for `channel` until it is closed.
    fn add_channel(&self, fd: OwnedFd, channel: CompletionChannel) -> RawFd;
    /// Gives the program the descriptor for asynchronous events.
    fn add_async_events(&self, fd: OwnedFd) -> RawFd;
    fn channel(&self, fd: RawFd) -> Option<Arc<CompletionChannel>>;
    /// Takes over the data path of the library's object at this address.
    fn adopt(&self, kind: ObjectKind, user_handle: u64) -> Result<(), VerbError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Cq,
    Srq,
    Qp,
}

struct Call<'a> {
    command: Command<'a>,
    context: &'a Context,
    program: &'a dyn Program,
    /// The QP that a failure is logged under.
    qpn: Cell<Option<Qpn>>,
}

type Handler = fn(&Call<'_>) -> Result<(), VerbError>;

const GET_CONTEXT: u32 = 0;

/// The commands that remove an object: a domain, an address handle, a region, a window, a CQ, a QP and an SRQ.
const DESTROYING: [u32; 7] = [4, 8, 13, 16, 20, 27, 35];
const DETACH: u32 = 31;

/// The function behind a command, and what carries it out or the feature that it would need.
fn lookup(command: &Command<'_>) -> (&'static str, Result<Handler, &'static str>) {
    match (command.is_extended, command.number) {
        (false, 1) => ("ibv_query_device", Ok(device::query)),
        (true, 1) => ("ibv_query_device_ex", Ok(device::query_extended)),
        (false, 2) => ("ibv_query_port", Ok(device::query_port)),
        (false, 3) => ("ibv_alloc_pd", Ok(objects::alloc_pd)),
        (false, 4) => ("ibv_dealloc_pd", Ok(objects::dealloc_pd)),
        (false, 5) => ("ibv_create_ah", Ok(objects::create_ah)),
        (false, 8) => ("ibv_destroy_ah", Ok(objects::destroy_ah)),
        (false, 9) => ("ibv_reg_mr", Ok(objects::register)),
        (false, 13) => ("ibv_dereg_mr", Ok(objects::deregister)),
        (false, 14) => ("ibv_alloc_mw", Ok(objects::alloc_window)),
        (false, 16) => ("ibv_dealloc_mw", Ok(objects::dealloc_window)),
        (false, 17) => ("ibv_create_comp_channel", Ok(objects::create_channel)),
        (false, 18) => ("ibv_create_cq", Ok(objects::create_cq)),
        (true, 18) => ("ibv_create_cq_ex", Err("CQ timestamps or ignoring overruns")),
        (false, 19) => ("ibv_resize_cq", Ok(objects::resize_cq)),
        (false, 20) => ("ibv_destroy_cq", Ok(objects::destroy_cq)),
        (false, 24) => ("ibv_create_qp", Ok(qp::create)),
        (true, 24) => ("ibv_create_qp_ex", Ok(qp::create_extended)),
        (false, 25) => ("ibv_query_qp", Ok(qp::query)),
        (false, 26) => ("ibv_modify_qp", Ok(qp::modify)),
        (false, 27) => ("ibv_destroy_qp", Ok(qp::destroy)),
        (false, 30) => ("ibv_attach_mcast", Ok(qp::attach)),
        (false, DETACH) => ("ibv_detach_mcast", Ok(qp::detach)),
        (false, 32) => ("ibv_create_srq", Ok(objects::create_srq)),
        (false, 33) => ("ibv_modify_srq", Ok(objects::modify_srq)),
        (false, 34) => ("ibv_query_srq", Ok(objects::query_srq)),
        (false, 35) => ("ibv_destroy_srq", Ok(objects::destroy_srq)),
        (false, 39) => ("ibv_create_srq_ex", Err("XRC or tag matching")),
        _ => ("a verb", Err("its command")),
    }
}

/// Carries out one `write` to a host's `device`th uverbs device, and logs why if it fails.
/// `context` is what an earlier command has installed.
pub fn execute(
    host: &Host,
    device: u32,
    context: Option<&Context>,
    program: &dyn Program,
    bytes: &[u8],
) -> Result<(), Errno> {
    let command = Command::parse(bytes, program.memory());
    let Some(context) = context else {
        let opened = command.and_then(|command| match command.number {
            GET_CONTEXT => daemon::open(host, device, &command, program),
            _ => Err(VerbError::invalid("the device has no context yet")),
        });
        return opened
            .inspect_err(|error| host.explain(&error.explain("ibv_open_device")))
            .map_err(|error| error.errno());
    };
    let command = command
        .inspect_err(|error| context.explain(&error.explain("a verb")))
        .map_err(|error| error.errno())?;
    let (verb, handler) = lookup(&command);
    let destroys = !command.is_extended && DESTROYING.contains(&command.number);
    let is_cleanup = destroys || !command.is_extended && command.number == DETACH;
    let call = Call { command, context, program, qpn: Cell::new(None) };
    let allowed = if is_cleanup { Ok(()) } else { context.require_fabric() };
    allowed.and(handler.map_err(VerbError::unsupported)).and_then(|handler| handler(&call)).map_err(|error| {
        // Only in destroying an object does Linux tell an unknown handle from other bad arguments.
        let error = if destroys && error.errno() == Errno::INVAL {
            VerbError::new(Errno::NOENT, error.to_string())
        } else {
            error
        };
        match call.qpn.get() {
            Some(qpn) => context.explain_qp(qpn, &error.explain(verb)),
            None => context.explain(&error.explain(verb)),
        }
        error.errno()
    })
}
