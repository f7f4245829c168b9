//! The layouts of MADs, attributes and headers: any bytes parse, and survive a round trip.

#![no_main]

use softib_fuzz::assert_printable;
use softib_wire::mad::{self, Mad};
use softib_wire::sa::{Pattern, Record};
use softib_wire::smp::notice;
use softib_wire::{cm, congestion, packet, perf, sa, smp, transport};

macro_rules! check_layouts {
    ($bytes:expr, $($module:ident::{$($layout:ident),*})*) => {$($({
        let original = $bytes.first_chunk().unwrap();
        let (value, mut rewritten) = ($module::$layout::parse(original), *original);
        value.write(&mut rewritten);
        assert_eq!(&rewritten, original, stringify!($layout));
        assert_eq!($module::$layout::parse(&value.emit()), value);
    })*)*};
}

macro_rules! check_records {
    ($bytes:expr, $($record:ident),*) => {$(check_record::<sa::$record>($bytes);)*};
}

/// A record survives a round trip, and is found by a query for any of its components.
fn check_record<R: Record + PartialEq + std::fmt::Debug>(mad: &Mad) {
    let (header, data) = sa::SaHeader::split(mad).unwrap();
    for record in header.records::<R>(data).into_iter().chain(R::decode(data)) {
        assert_eq!(R::decode(&header.with(&record)[sa::HEADER_SIZE..]), Some(record));
        assert!(Pattern::new(&record, header.component_mask).matches(&record));
    }
}

libfuzzer_sys::fuzz_target!(|mad: Mad| {
    check_layouts! {
        mad,
        mad::{Header, ClassPortInfo}
        packet::{Lrh, Bth}
        transport::{Grh}
        smp::{
            Smp, Notice, SmInfo, NodeDescription, NodeInfo, SwitchInfo, LinearForwardingBlock,
            MulticastForwardingBlock, PortInfo, MlnxExtPortInfo, PkeyBlock, GuidBlock, PortInfoExtended,
            SlToVlTable, VlArbitrationBlock
        }
        notice::{GidEvent, LinkStateChange, LocalChange, BadMKey}
        perf::{
            PerfMad, Selection, PortCounters, PortCountersExtended, RcvErrorDetails, XmitDiscardDetails,
            OpRcvCounters, PacketsByLane, WordsByLane, SamplesControl
        }
        congestion::{
            CongestionMad, CongestionInfo, KeyInfo, SwitchLog, AdapterLog, SwitchSetting, SwitchPortBlock,
            SlSetting, ControlTableBlock, Timestamp
        }
        cm::{Request, Receipt, Reject, Reply, Confirmation, Disconnect, Lookup, LookupReply}
        sa::{SaHeader, MultiPathRecord, Report}
    }
    check_records! {
        &mad, PathRecord, InformInfo, InformInfoRecord, McMemberRecord, ServiceRecord, NodeRecord, PortInfoRecord,
        SlToVlRecord, SwitchInfoRecord, LinearForwardingRecord, MulticastForwardingRecord, SmInfoRecord,
        LinkRecord, GuidInfoRecord, PkeyTableRecord, VlArbitrationRecord
    }

    if let Some(message) = cm::Message::parse(&mad) {
        assert_eq!(cm::Message::parse(&message.emit()), Some(message));
    }
    if let Some(header) = cm::IpHeader::parse(&mad) {
        assert_eq!(cm::IpHeader::parse(&header.emit()), Some(header));
    }
    let setting = congestion::AdapterSetting::parse(mad.first_chunk().unwrap());
    assert_eq!(congestion::AdapterSetting::parse(&setting.emit()), setting);
    let description = smp::NodeDescription::parse(mad.first_chunk().unwrap()).text();
    assert_printable(format!("'{}'", smp::NodeDescription::printable(&description)));
});
