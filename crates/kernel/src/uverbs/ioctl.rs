//! The one method of the uverbs `ioctl` interface that has no equal among the written commands: the query of a port,
//! with its speed beyond NDR.

use rustix::io::Errno;
use softib_hca::Context;
use softib_sys::program::ProgramMemory;
use zerocopy::{FromZeros, IntoBytes};

use super::abi::{self, ExtendedPortAttributes, QueryPortCall};
use super::device::port_attributes;

/// Carries out an `ioctl` of a uverbs device. `None` means that the request is not of that interface.
///
/// For `EPROTONOSUPPORT` libibverbs writes the command instead. After `ENOTTY` it would try no other method either.
pub fn control(
    context: Option<&Context>,
    request: u32,
    argument: u64,
    memory: ProgramMemory,
) -> Option<Result<(), Errno>> {
    let answer = || query_port(context?, argument, memory);
    (request == abi::IOCTL && argument != 0).then(|| answer().ok_or(Errno::PROTONOSUPPORT))
}

/// `None` also if the query fails, since the written command then fails too, and says why.
fn query_port(context: &Context, argument: u64, memory: ProgramMemory) -> Option<()> {
    let mut call = QueryPortCall::new_zeroed();
    memory.read(argument, call.header.as_mut_bytes());
    let header = call.header;
    if (header.object, header.method, header.attributes) != (abi::OBJECT_DEVICE, abi::METHOD_QUERY_PORT, 2) {
        return None;
    }
    memory.read(argument, call.as_mut_bytes());
    let QueryPortCall { port, response, .. } = call;
    if (port.id, response.id) != (abi::ATTR_QUERY_PORT_PORT_NUM, abi::ATTR_QUERY_PORT_RESP)
        || response.data == 0
    {
        return None;
    }
    context.device.require_fabric().ok()?;
    let (base, speed) = port_attributes(context, port.data.try_into().ok()?).ok()?;
    let answer = ExtendedPortAttributes { base, active_speed_ex: 1 << speed as u8, ..Default::default() };
    memory.write(response.data, answer.as_bytes().get(..response.length.into())?);
    Some(())
}
