//! What the kernel would do when a process ends, the daemon does when its connection closes.

use std::os::fd::AsFd;

use softib_control::command::GetStatus;
use softib_control::device::{Attach, ClaimQpns, FindPeer, ListMembers, Member};
use softib_control::faults::{Fault, Power};
use softib_control::opening::OpenChannel;
use softib_wire::{Gid, Lid};

use crate::rig::{Device, Rig, is_closed, is_readable, open};

#[test]
fn a_death_wakes_the_clients_peers_and_nobody_else() {
    let mut rig = Rig::new();
    let [victim, sender, receiver, bystander] =
        ["node1", "node2", "node3", "node1"].map(|host| open(&mut rig, host));
    let find = |device: &Device| FindPeer { client: device.identity.client };
    assert_eq!(rig.call(&sender.connection, find(&victim)).unwrap().label, "node1");
    assert_eq!(rig.call(&victim.connection, find(&receiver)).unwrap().label, "node3");
    let again = find(&victim);

    drop(victim);
    rig.settle();
    assert_eq!(
        [&sender, &receiver, &bystander].map(|device| is_readable(device.doorbell.as_fd())),
        [true, true, false]
    );
    assert!(rig.call(&bystander.connection, again).is_none());
    assert_eq!(rig.command(GetStatus).open_devices, 3);
    assert!(rig.events().last().unwrap().starts_with("node1: device closed [test, pid "));
}

#[test]
fn a_dead_clients_qps_leave_their_groups() {
    let (mut rig, mlid, mgid) = (Rig::new(), Lid(0xc001), Gid::from_bytes([0xff; 16]));
    let [(victim, _), (survivor, qpn)] = ["node1", "node2"].map(|host| {
        let device = open(&mut rig, host);
        let qpn = rig.call(&device.connection, ClaimQpns { block: 0 }).unwrap();
        rig.call(&device.connection, Attach { qpn, mlid, mgid, is_attached: true });
        (device, qpn)
    });
    assert_eq!(rig.call(&survivor.connection, ListMembers { mlid, mgid }).len(), 2);
    drop(victim);
    let members = rig.call(&survivor.connection, ListMembers { mlid, mgid });
    assert_eq!(members, [Member { node: survivor.identity.node, qpn }]);
}

#[test]
fn a_device_on_a_failed_host_is_hung_up_on_but_lives_until_it_closes() {
    let mut rig = Rig::new();
    let [failed, other] = ["node2", "node3"].map(|host| open(&mut rig, host));
    let channel = rig.connect();
    rig.call(&channel, OpenChannel { host: "node2".to_owned(), program: "test".to_owned() });

    rig.apply(Fault::Host("node2".to_owned(), Power::Down));
    assert_eq!([&failed.connection, &channel, &other.connection].map(is_closed), [true, true, false]);
    assert_eq!(rig.command(GetStatus).open_devices, 2);
    drop(failed);
    assert_eq!(rig.command(GetStatus).open_devices, 1);
}
