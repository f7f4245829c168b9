//! The other objects of a device, as its QPs use them.

use std::sync::Arc;

use crate::address::AddressHandles;
use crate::cq::Cqs;
use crate::device::Device;
use crate::domain::Domains;
use crate::keys::Keys;
use crate::srq::Srqs;
use crate::transport::Mailboxes;

pub(crate) struct Resources {
    pub device: Arc<Device>,
    pub domains: Arc<Domains>,
    pub addresses: Arc<AddressHandles>,
    pub cqs: Arc<Cqs>,
    pub keys: Arc<Keys>,
    pub srqs: Arc<Srqs>,
    pub mailboxes: Mailboxes,
}
