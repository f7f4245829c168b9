//! The paths that the administrator gives under a QoS policy.

use softib_sm::Config;
use softib_sm::config::{Qos, QosPolicy};
use softib_wire::Pkey;
use softib_wire::mad::Method;
use softib_wire::sa::{PathRecord, Record, SaHeader};

use crate::policy::partitioned;
use crate::rig::{Rig, tree};

const POLICY: &str = "
port-groups
    port-group
        name: Storage   # by GUID and by name
        port-guid: 0x0002c90000090001
        port-name: node10 hca0/P1
    end-port-group
    port-group
        name: Tenants
        partition: a
    end-port-group
end-port-groups
qos-levels
    qos-level
        name: DEFAULT
        sl: 1
    end-qos-level
    qos-level
        name: Bulk
        use: backups, at night
        sl: 2
        mtu-limit: 3
        rate-limit: 3
        packet-life: 12
    end-qos-level
    qos-level
        name: Private
        sl: 3
        pkey: 1
    end-qos-level
end-qos-levels
qos-match-rules
    qos-match-rule
        destination: Storage
        qos-level-name: Bulk
    end-qos-match-rule
    qos-match-rule
        source: Tenants
        qos-class: 7-9, 11
        qos-level-name: Private
    end-qos-match-rule
end-qos-match-rules
qos-ulps
    any, service-id 0x6234 : 4
    ipoib, pkey 0x8001 : 5
end-qos-ulps
";

fn path(rig: &mut Rig, [from, to]: [usize; 2], mask: u64, asked: PathRecord) -> Option<PathRecord> {
    let (port, dlid) = (rig.host(from), rig.lid(rig.host(to)));
    let mask = mask | PathRecord::SLID | PathRecord::DLID;
    let record = PathRecord { slid: rig.lid(port), dlid, ..asked };
    let request = SaHeader::request(Method::GET, PathRecord::ATTRIBUTE, mask).with(&record);
    let response = rig.ask(port, rig.status(port).sm_lid, request).unwrap();
    let (header, data) = SaHeader::split(&response).unwrap();
    (header.status == softib_wire::mad::Status::OK).then(|| PathRecord::decode(data).unwrap())
}

#[test]
fn the_first_rule_that_matches_gives_a_path_its_level() {
    let (policy, warnings) = QosPolicy::read(POLICY.as_bytes()).unwrap();
    assert_eq!(warnings, []);
    let partitions = partitioned("Default=0x7fff: ALL=full; a=1: HOST2=full, 0x0002c90000050001=full;");
    let rig =
        &mut Rig::up(&tree(), Config { qos: Some(Qos::default()), qos_policy: Some(policy), ..partitions });
    let any = PathRecord::default();
    for storage in [9, 10] {
        let found = path(rig, [1, storage], 0, any).unwrap();
        assert_eq!((found.sl.get(), found.mtu, found.rate, found.lifetime), (2, 3, 3, 12));
    }
    let class = |qos_class| (PathRecord::QOS_CLASS, PathRecord { qos_class, ..any });
    let service = |service_id| (PathRecord::SERVICE_ID, PathRecord { service_id, ..any });
    for (hosts, (mask, asked), sl) in [
        ([1, 11], (0, any), Some(1)),
        ([2, 5], class(8), Some(3)),
        ([2, 5], class(10), Some(1)),
        ([1, 5], class(8), Some(1)),
        // The level allows only a partition that node6 is not in.
        ([2, 6], class(8), None),
        ([1, 5], service(0x6234), Some(4)),
        ([1, 9], service(0x6234), Some(2)),
        ([2, 5], (PathRecord::PKEY, PathRecord { pkey: Pkey(0x8001), ..any }), Some(5)),
        // It asks for SL 0.
        ([1, 9], (PathRecord::SL, any), None),
    ] {
        assert_eq!(path(rig, hosts, mask, asked).map(|it| it.sl.get()), sl, "{hosts:?} {mask:#x}");
    }
}
