//! The uverbs character device: the commands that libibverbs writes to it.
//!
//! The stock rxe provider sends them. Its rings and its data path are never used: as objects are
//! created, the [`Program`] points libibverbs' public function tables at the adapter instead.
//!
//! Each device's `modalias` binds it to that provider. All but one method of `ioctl` are refused, so libibverbs falls
//! back to `write`.

pub mod abi;
mod acknowledgements;
mod command;
mod daemon;
mod device;
mod ioctl;
mod objects;
mod qp;

use std::cell::Cell;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use rustix::io::Errno;
pub use softib_hca::QueueKind as ObjectKind;
use softib_hca::{CompletionChannel, Context, EventCounts, SendOperations, VerbError};
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;
use softib_wire::transport::Qpn;

use self::command::Command;
pub use self::daemon::{Daemon, idle_ring, open_for_driver, open_for_gateway, open_for_sdp};
pub use self::ioctl::control;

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
    /// What the program has declared for the library's QP at this address. The command does not say.
    fn send_operations(&self, user_handle: u64) -> Option<SendOperations>;
    /// The library's counts for its object at this address.
    fn acknowledged(&self, kind: ObjectKind, user_handle: u64) -> EventCounts;
}

struct Call<'a> {
    verb: &'static str,
    command: Command<'a>,
    context: &'a Context,
    program: &'a dyn Program,
    /// The QP that a failure is logged under.
    qpn: Cell<Option<Qpn>>,
}

impl Call<'_> {
    fn explain(&self, text: &str) {
        match self.qpn.get() {
            Some(qpn) => self.context.device.explain_qp(qpn, text),
            None => self.context.device.explain(text),
        }
    }

    /// Follows the program's searches for limits, and logs why the command failed, if it did.
    fn log(&self, effect: Effect, outcome: &Result<(), VerbError>) {
        let device = &self.context.device;
        let mut probing = device.probing();
        let mut is_probe = false;
        match (effect, outcome) {
            (Effect::Queries, _) => {}
            (Effect::Creates(kind), Ok(())) => probing.note_creation(kind),
            (Effect::Creates(kind), Err(error)) => is_probe = probing.note_refusal(kind, error),
            (Effect::Destroys(Some(kind)), Ok(())) => probing.note_destruction(kind),
            _ => probing.note_other_verb(),
        }
        match outcome {
            Ok(()) => {}
            Err(error) if is_probe => _ = probing.remark(self.verb, error).inspect(|text| device.note(text)),
            Err(error) => self.explain(&error.explain(self.verb)),
        }
    }
}

type Handler = fn(&Call<'_>) -> Result<(), VerbError>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// It is refused once the fabric is gone.
    Uses,
    /// The same, and it changes nothing.
    Queries,
    /// The same, and it makes a queue.
    Creates(ObjectKind),
    /// It undoes an earlier command, and so works even then.
    Undoes,
    /// The same, and it removes an object, which may be a queue.
    Destroys(Option<ObjectKind>),
}

/// The function behind a command, its effect, and what carries it out or the feature that it would need.
fn lookup(command: &Command<'_>) -> (&'static str, Effect, Result<Handler, &'static str>) {
    use Effect::{Creates, Destroys, Queries, Undoes, Uses};
    use ObjectKind::{Cq, Qp, Srq};
    match (command.is_extended, command.number) {
        (false, abi::QUERY_DEVICE) => ("ibv_query_device", Queries, Ok(device::query)),
        (true, abi::QUERY_DEVICE) => ("ibv_query_device_ex", Queries, Ok(device::query_extended)),
        (false, abi::QUERY_PORT) => ("ibv_query_port", Queries, Ok(device::query_port)),
        (false, abi::ALLOC_PD) => ("ibv_alloc_pd", Uses, Ok(objects::alloc_pd)),
        (false, abi::DEALLOC_PD) => ("ibv_dealloc_pd", Destroys(None), Ok(objects::dealloc_pd)),
        (false, abi::CREATE_AH) => ("ibv_create_ah", Uses, Ok(objects::create_ah)),
        (false, abi::DESTROY_AH) => ("ibv_destroy_ah", Destroys(None), Ok(objects::destroy_ah)),
        (false, abi::REG_MR) => ("ibv_reg_mr", Uses, Ok(objects::register)),
        (false, abi::DEREG_MR) => ("ibv_dereg_mr", Destroys(None), Ok(objects::deregister)),
        (false, abi::ALLOC_MW) => ("ibv_alloc_mw", Uses, Ok(objects::alloc_window)),
        (false, abi::DEALLOC_MW) => ("ibv_dealloc_mw", Destroys(None), Ok(objects::dealloc_window)),
        (false, abi::CREATE_COMP_CHANNEL) => ("ibv_create_comp_channel", Uses, Ok(objects::create_channel)),
        (false, abi::CREATE_CQ) => ("ibv_create_cq", Creates(Cq), Ok(objects::create_cq)),
        (true, abi::CREATE_CQ) => {
            ("ibv_create_cq_ex", Creates(Cq), Err("CQ timestamps or ignoring overruns"))
        }
        (false, abi::RESIZE_CQ) => ("ibv_resize_cq", Uses, Ok(objects::resize_cq)),
        (false, abi::DESTROY_CQ) => ("ibv_destroy_cq", Destroys(Some(Cq)), Ok(objects::destroy_cq)),
        (false, abi::CREATE_QP) => ("ibv_create_qp", Creates(Qp), Ok(qp::create)),
        (true, abi::CREATE_QP) => ("ibv_create_qp_ex", Creates(Qp), Ok(qp::create_extended)),
        (false, abi::QUERY_QP) => ("ibv_query_qp", Queries, Ok(qp::query)),
        (false, abi::MODIFY_QP) => ("ibv_modify_qp", Uses, Ok(qp::modify)),
        (false, abi::DESTROY_QP) => ("ibv_destroy_qp", Destroys(Some(Qp)), Ok(qp::destroy)),
        (false, abi::ATTACH_MCAST) => ("ibv_attach_mcast", Uses, Ok(qp::attach)),
        (false, abi::DETACH_MCAST) => ("ibv_detach_mcast", Undoes, Ok(qp::detach)),
        (false, abi::CREATE_SRQ) => ("ibv_create_srq", Creates(Srq), Ok(objects::create_srq)),
        (false, abi::MODIFY_SRQ) => ("ibv_modify_srq", Uses, Ok(objects::modify_srq)),
        (false, abi::QUERY_SRQ) => ("ibv_query_srq", Queries, Ok(objects::query_srq)),
        (false, abi::DESTROY_SRQ) => ("ibv_destroy_srq", Destroys(Some(Srq)), Ok(objects::destroy_srq)),
        (false, abi::CREATE_XSRQ) => ("ibv_create_srq_ex", Creates(Srq), Err("XRC or tag matching")),
        _ => ("a verb", Uses, Err("its command")),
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
            abi::GET_CONTEXT => daemon::open(host, device, &command, program),
            _ => Err(VerbError::invalid("the device has no context yet")),
        });
        return opened
            .inspect_err(|error| host.explain(&error.explain("ibv_open_device")))
            .map_err(|error| error.errno());
    };
    let command = command
        .inspect_err(|error| context.device.explain(&error.explain("a verb")))
        .map_err(|error| error.errno())?;
    let (verb, effect, handler) = lookup(&command);
    let call = Call { verb, command, context, program, qpn: Cell::new(None) };
    let is_destroy = matches!(effect, Effect::Destroys(_));
    let allowed =
        if is_destroy || effect == Effect::Undoes { Ok(()) } else { context.device.require_fabric() };
    let outcome = allowed.and(handler.map_err(VerbError::unsupported)).and_then(|handler| handler(&call));
    // Only in destroying an object does Linux tell an unknown handle from other bad arguments.
    let outcome = outcome.map_err(|error| match error.errno() {
        Errno::INVAL if is_destroy => VerbError::new(Errno::NOENT, error.to_string()),
        _ => error,
    });
    call.log(effect, &outcome);
    outcome.map_err(|error| error.errno())
}
