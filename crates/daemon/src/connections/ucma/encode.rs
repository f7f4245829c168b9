//! Conversions between the connection manager's values and the kernel's structures.

use softib_cm::{Event, IbAddress, Location, Parameters, QpSettings, SocketAddress, VendorOptions};
use softib_kernel::ucma::{abi, ip};
use softib_verbs::{Address, AttributeMask, VerbError};
use softib_wire::sa::PathRecord;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Pkey};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const AF_IB: u16 = 27;

/// The start of `bytes`, with zeros after it if it is short.
pub fn fitted<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

pub fn family(bytes: &[u8]) -> u16 {
    u16::from_ne_bytes(fitted(bytes))
}

/// Reads a socket address. `size` is the length that the command gives for it, if any.
pub fn read_address(bytes: &[u8], size: Option<u16>) -> Result<SocketAddress, VerbError> {
    let address = match family(bytes) {
        AF_IB => abi::Ib::read_from_prefix(bytes).ok().map(|(raw, _)| {
            SocketAddress::Ib(IbAddress {
                pkey: Pkey(raw.pkey.get()),
                flow: raw.flow.get(),
                gid: Gid::from_bytes(raw.gid),
                service_id: raw.service_id.get(),
                service_mask: raw.service_mask.get(),
                scope: raw.scope,
            })
        }),
        _ => ip::read(bytes).map(SocketAddress::Ip),
    };
    let has_its_size = |address: &SocketAddress| {
        size.is_none_or(|size| usize::from(size) == address_bytes(Some(*address)).len())
    };
    address.filter(has_its_size).ok_or_else(|| {
        VerbError::invalid(format!(
            "the address, of family {}, is not one of AF_INET, AF_INET6 or AF_IB",
            family(bytes)
        ))
    })
}

fn address_bytes(address: Option<SocketAddress>) -> Vec<u8> {
    match address {
        None => Vec::new(),
        Some(SocketAddress::Ip(own)) => ip::bytes(own),
        Some(SocketAddress::Ib(own)) => abi::Ib {
            family: AF_IB,
            pkey: own.pkey.0.into(),
            flow: own.flow.into(),
            gid: own.gid.to_bytes(),
            service_id: own.service_id.into(),
            service_mask: own.service_mask.into(),
            scope: own.scope,
        }
        .as_bytes()
        .to_vec(),
    }
}

pub fn read_parameters(command: &abi::Connect) -> Parameters {
    let raw = &command.parameters;
    Parameters {
        qpn: Qpn::new(raw.qpn),
        qkey: raw.qkey,
        private: raw.private[..raw.private_length.into()].to_vec(),
        has_srq: raw.srq != 0,
        responder_resources: raw.responder_resources,
        initiator_depth: raw.initiator_depth,
        flow_control: raw.flow_control & 1 != 0,
        retry_count: raw.retry_count,
        rnr_retry_count: raw.rnr_retry_count,
        options: VendorOptions { vendor: command.vendor, options: command.options },
    }
}

fn route(address: Address) -> abi::Route {
    let global = address.global.unwrap_or_default();
    abi::Route {
        dgid: global.dgid.to_bytes(),
        flow_label: global.flow_label,
        sgid_index: global.sgid_index,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
        dlid: address.dlid.0,
        sl: address.sl.get(),
        source_path_bits: address.source_path_bits,
        static_rate: address.static_rate,
        is_global: address.global.is_some().into(),
        port: address.port,
        ..abi::Route::new_zeroed()
    }
}

pub fn event(Event { kind, tag, handle, status, parameters, datagrams }: Event) -> abi::Event {
    let (private, private_length) = (fitted(&parameters.private), parameters.private.len() as u8);
    let details = match datagrams {
        Some(to) => {
            let (qpn, route) = (to.qpn.get(), route(to.address));
            fitted(
                abi::Datagrams { qpn, qkey: to.qkey, route, private, private_length, reserved: [0; 7] }
                    .as_bytes(),
            )
        }
        None => fitted(
            abi::Parameters {
                qpn: parameters.qpn.get(),
                qkey: 0,
                private,
                private_length,
                srq: parameters.has_srq.into(),
                responder_resources: parameters.responder_resources,
                initiator_depth: parameters.initiator_depth,
                flow_control: parameters.flow_control.into(),
                retry_count: parameters.retry_count,
                rnr_retry_count: parameters.rnr_retry_count,
                valid: 0,
            }
            .as_bytes(),
        ),
    };
    let VendorOptions { vendor, options } = parameters.options;
    abi::Event { tag, id: handle, kind: kind as u32, status, details, reserved: 0, vendor, options }
}

pub fn qp_attributes(state: u32, settings: QpSettings) -> abi::QpAttributes {
    let mut attributes =
        abi::QpAttributes { mask: AttributeMask::STATE.bits(), state, ..FromZeros::new_zeroed() };
    macro_rules! fill {
        ($($field:ident[$bit:ident] = $value:expr),* $(,)?) => {$(
            if let Some(value) = $value {
                attributes.$field = value;
                attributes.mask |= AttributeMask::$bit.bits();
            }
        )*};
    }
    fill! {
        access[ACCESS_FLAGS] = settings.access.map(|access| access.bits()),
        pkey_index[PKEY_INDEX] = settings.pkey_index,
        port[PORT] = settings.port,
        qkey[QKEY] = settings.qkey,
        route[AV] = settings.address.map(route),
        path_mtu[PATH_MTU] = settings.path_mtu.map(u32::from),
        timeout[TIMEOUT] = settings.timeout,
        retry_cnt[RETRY_CNT] = settings.retry_count,
        rnr_retry[RNR_RETRY] = settings.rnr_retry_count,
        rq_psn[RQ_PSN] = settings.receive_psn.map(|psn| psn.get()),
        max_rd_atomic[MAX_QP_RD_ATOMIC] = settings.initiator_depth,
        min_rnr_timer[MIN_RNR_TIMER] = settings.min_rnr_timer,
        sq_psn[SQ_PSN] = settings.send_psn.map(|psn| psn.get()),
        max_dest_rd_atomic[MAX_DEST_RD_ATOMIC] = settings.responder_resources,
        dest_qpn[DEST_QPN] = settings.remote_qpn.map(Qpn::get),
    }
    attributes
}

pub fn addresses(location: &Location) -> abi::QueriedAddresses {
    let [source, destination] = [location.source, location.destination].map(address_bytes);
    let own = location.attachment;
    abi::QueriedAddresses {
        node_guid: own.map_or(0, |own| own.node_guid.0).into(),
        port: own.map_or(0, |own| own.port_number),
        reserved: 0,
        pkey: own.map_or(0, |own| own.pkey.0).into(),
        source_size: source.len() as u16,
        destination_size: destination.len() as u16,
        source: fitted(&source),
        destination: fitted(&destination),
    }
}

/// An id's two ends as AF_IB addresses.
pub fn gids(location: &Location, service_id: impl Fn(&SocketAddress) -> u64) -> abi::QueriedAddresses {
    let pkey = location.attachment.map(|own| own.pkey).unwrap_or_default();
    let native = |address: Option<SocketAddress>, gid| match address {
        Some(SocketAddress::Ib(_)) => address,
        _ => Some(SocketAddress::Ib(IbAddress {
            pkey,
            gid,
            service_id: address.as_ref().map_or(0, &service_id),
            ..IbAddress::default()
        })),
    };
    addresses(&Location {
        source: native(location.source, location.attachment.map(|own| own.gid).unwrap_or_default()),
        destination: native(location.destination, location.destination_gid),
        ..*location
    })
}

pub fn paths(location: &Location) -> Vec<u8> {
    let data =
        location.path.map(|path| abi::PathData { flags: abi::USUAL_PATH, reserved: 0, record: path.emit() });
    [[u32::from(data.is_some()), 0].as_bytes(), data.as_slice().as_bytes()].concat()
}

pub fn whole_route(location: &Location) -> abi::QueriedRoute {
    let known = addresses(location);
    let ends = location.attachment.map(|own| PathRecord {
        sgid: own.gid,
        dgid: location.destination_gid,
        pkey: own.pkey,
        ..Default::default()
    });
    let path = location.path.or(ends).unwrap_or_default();
    let primary = abi::Path {
        dgid: path.dgid.to_bytes(),
        sgid: path.sgid.to_bytes(),
        dlid: path.dlid.0.into(),
        slid: path.slid.0.into(),
        raw_traffic: path.raw_traffic.into(),
        flow_label: path.flow_label.into(),
        reversible: path.reversible.into(),
        mtu: path.mtu.into(),
        pkey: path.pkey.0.into(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        path_count: path.path_count,
        sl: path.sl.get(),
        mtu_selector: path.mtu_selector as u8,
        rate_selector: path.rate_selector as u8,
        rate: path.rate,
        lifetime_selector: path.lifetime_selector as u8,
        lifetime: path.lifetime,
        preference: path.preference,
    };
    abi::QueriedRoute {
        node_guid: known.node_guid,
        paths: [primary, abi::Path::new_zeroed()],
        source: fitted(&known.source),
        destination: fitted(&known.destination),
        path_count: location.path.is_some().into(),
        port: known.port,
        reserved: [0; 3],
    }
}
