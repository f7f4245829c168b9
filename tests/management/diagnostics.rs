//! infiniband-diags on a twin, judged against the twin's file.

use std::fs;

use crate::support::cabling::{Cabling, Node};
use crate::support::printed::{assert_has, between, count, field, fields, number, sorted, squeezed};
use crate::support::subnet::{CLUSTER, Manager, Subnet};
use crate::support::{Process, wait_until};

under_either_manager!(
    hosts_describe_their_ports,
    listings_show_every_node_and_link,
    smpquery_reaches_every_node_by_every_route,
    hosts_answer_ibping_and_ibsysstat,
    congestion_settings_are_kept,
    a_hundred_clients_work_at_once,
);

/// A rate's lanes, each lane's signalling rate as the diagnostics name it, and its nominal Gb/s.
fn lanes(rate: &str) -> (u32, &'static str, f64) {
    let (width, speed) = rate.split_once('x').unwrap();
    let (signalling, nominal) = match speed {
        "SDR" => ("2.5 Gbps", 2.5),
        "QDR" => ("10.0 Gbps", 10.0),
        "FDR10" => ("10.0 Gbps (FDR10)", 10.0),
        "FDR" => ("14.0625 Gbps", 14.0),
        "EDR" => ("25.78125 Gbps", 25.0),
        "HDR" => ("53.125 Gbps", 50.0),
        "NDR" => ("106.25 Gbps", 100.0),
        _ => panic!("{rate}"),
    };
    (width.parse().unwrap(), signalling, nominal)
}

fn hosts_describe_their_ports(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    let info = subnet.tool("sminfo");
    assert_has(&info, &["priority 0 state 3 SMINFO_MASTER"]);
    let sm_lid = number(between(&info, "sm lid ", " "));
    let (home, _, address) = cabling.end_ports().find(|(_, _, address)| address.lid == sm_lid).unwrap();
    assert_eq!(number(between(&info, "sm guid ", ",")), address.guid);
    assert!(if manager == Manager::OpenSm { home.name() == "yew" } else { home.is_switch }, "{info}");

    for (node, port, address) in cabling.end_ports().filter(|(node, ..)| !node.is_switch) {
        let (host, device) = node.description.split_once(' ').unwrap();
        // The script that wrote such a description numbered the driver's devices.
        let device = if device == "HCA-1" { "mthca0" } else { device };
        let rate = &node.cables[&port].rate;
        let gbps = f64::from(lanes(rate).0) * lanes(rate).2;

        let stat = subnet.tool_on(host, &format!("ibstat {device} {port}"));
        assert_eq!(["State", "Physical state"].map(|name| field(&stat, name)), ["Active", "LinkUp"]);
        let found = ["Base lid", "LMC", "SM lid", "Port GUID", "Rate"].map(|name| field(&stat, name));
        assert_eq!(
            found[..4].iter().map(|it| number(it)).collect::<Vec<_>>(),
            [address.lid, 0, sm_lid, address.guid]
        );
        assert_eq!(found[4].parse::<f64>().unwrap().floor(), gbps.floor(), "{stat}");
        assert_eq!(count(&stat, "Capability mask") & 2 != 0, address.lid == sm_lid, "IsSM in {stat}");

        let status = subnet.tool_on(host, &format!("ibstatus {device}:{port}"));
        assert_eq!(["base lid", "sm lid"].map(|name| count(&status, name)), [address.lid, sm_lid]);
        assert_eq!(["state", "phys state"].map(|name| field(&status, name)), ["4: ACTIVE", "5: LinkUp"]);
        assert_eq!(field(&status, "rate"), format!("{gbps} Gb/sec ({})", rate.replace('x', "X ")));
        assert_eq!(field(&status, "default gid").replace(':', ""), format!("fe80{:028x}", address.guid));
    }

    let elm = subnet.tool_on("elm", "ibstat");
    assert_eq!(fields(&elm, "State"), ["Down", "Active"]);
    assert_eq!(count(&elm, "Node GUID"), cabling.node("elm").guid);
    assert_eq!(fields(&subnet.tool_on("elm", "ibstatus"), "phys state"), ["2: Polling", "5: LinkUp"]);
}

fn listings_show_every_node_and_link(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    let row = |node: &Node| format!(": {:#018x} ports {} \"{}\"", node.guid, node.ports, node.description);
    let adapters = cabling.adapters().map(|node| format!("Ca {}", row(node)));
    assert_eq!(sorted(squeezed(&subnet.tool("ibhosts"))), sorted(adapters));

    let switches = sorted(squeezed(&subnet.tool("ibswitches")));
    assert_eq!(switches.len(), cabling.switches().count());
    for (line, node) in switches.iter().zip(cabling.switches()) {
        assert_has(line, &[&format!("Switch {}", row(node))]);
        assert_has(line, &[&format!("port 0 lid {} lmc 0", node.lid())]);
    }

    let links = squeezed(&subnet.tool("iblinkinfo -l")).join("\n");
    assert_eq!(links.matches("Active/").count(), cabling.cables().count(), "{links}");
    for (node, port, cable) in cabling.cables() {
        let peer = &cabling.0[&cable.peer];
        let (near, far) = (node.address(port), peer.address(cable.peer_port));
        let (width, speed, _) = lanes(&cable.rate);
        let near = format!("{}\" {} {port}[ ]", node.description, near.lid);
        let far = format!("{:#018x} {} {}[ ] \"{}\"", far.guid, far.lid, cable.peer_port, peer.description);
        assert_has(&links, &[&format!("{near} ==( {width}X {speed} Active/ LinkUp)==> {far}")]);
    }
    let empty: u64 = cabling.switches().map(|node| node.ports - node.cables.len() as u64).sum();
    assert_eq!(links.matches("Down/ Polling").count() as u64, empty, "{links}");
}

fn smpquery_reaches_every_node_by_every_route(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    for (node, port, address) in cabling.end_ports() {
        let info = subnet.tool(&format!("smpquery nodeinfo {}", address.lid));
        let names = ["Guid", "PortGuid", "SystemGuid", "NumPorts", "VendorId", "DevId"];
        let expected = [node.guid, address.guid, node.system_guid, node.ports, node.vendor, node.device];
        assert_eq!(names.map(|name| count(&info, name)), expected, "{info}");
        assert_eq!(field(&info, "NodeType"), if node.is_switch { "Switch" } else { "Channel Adapter" });

        // By GUID, which the SA turns into a LID.
        let description = subnet.tool(&format!("smpquery -G nodedesc {:#x}", address.guid));
        assert_eq!(field(&description, "Node Description"), node.description);

        let info = subnet.tool(&format!("smpquery portinfo {} {port}", address.lid));
        assert_eq!([count(&info, "Lid"), count(&info, "GidPrefix")], [address.lid, 0xfe80 << 48]);
        assert_eq!(field(&info, "LinkState"), "Active", "{info}");
        let pkeys = subnet.tool(&format!("smpquery pkeys {} {port}", address.lid));
        assert_has(&pkeys, &["0: 0xffff 0x0000"]);
    }

    let highest_lid = cabling.end_ports().map(|(_, _, address)| address.lid).max().unwrap();
    for switch in cabling.switches() {
        let info = subnet.tool(&format!("smpquery switchinfo {}", switch.lid()));
        assert_eq!(count(&info, "LinearFdbTop"), highest_lid);
        // By LID to the switch, and from there by a directed route.
        for (port, cable) in &switch.cables {
            let info = subnet.tool(&format!("smpquery -c nodeinfo {} 0,{port}", switch.lid()));
            assert_eq!([count(&info, "Guid"), count(&info, "LocalPort")], [cable.peer, cable.peer_port]);
        }
    }

    for (route, name) in [("0", "ash"), ("0,1,2", "birch"), ("0,1,9,2,2", "elm"), ("0,1,10,2,3", "fir")] {
        let info = subnet.tool(&format!("smpquery -D nodeinfo {route}"));
        assert_eq!(count(&info, "Guid"), cabling.node(name).guid, "{route}");
    }
    for nowhere in ["-D nodeinfo 0,1,11", "-D nodeinfo 0,1,2,1", "nodeinfo 150"] {
        let output = subnet.attempt_on("ash", &format!("smpquery -t 20 {nowhere}"));
        assert!(!output.status.success() && !output.stdout.contains("Guid"), "{output}");
    }
}

fn hosts_answer_ibping_and_ibsysstat(manager: Manager) {
    let subnet = Subnet::twin(manager, CLUSTER);
    // OpenSM, if it runs, shares yew's port with these servers.
    let lid = subnet.lid("yew");
    let ping = format!("ibping -f -c 20 {lid}");
    assert_has(&subnet.attempt_on("fir", &ping).stdout, &["20 packets transmitted, 0 received"]);

    let _servers = ["ibping", "ibsysstat"].map(|program| subnet.spawn("yew", &[program, "-S"]));
    wait_until("ibping serves", || subnet.attempt_on("fir", &ping).stdout.contains(" 0% packet loss"));
    let name = subnet.tool_on("yew", "uname -n");
    let report = subnet.tool_on("elm", &ping);
    assert_has(&report, &["20 packets transmitted, 20 received"]);
    assert_has(&report, &[&format!("--- {}", name.trim())]);

    let host = format!("ibsysstat {lid} host");
    wait_until("ibsysstat serves", || subnet.attempt_on("fir", &host).stdout.starts_with(name.trim()));
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap().matches("processor\t").count();
    let listed = subnet.tool_on("fir", &format!("ibsysstat {lid} cpu"));
    assert_eq!(listed.matches(": model ").count(), processors.min(8), "{listed}");
}

fn congestion_settings_are_kept(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    let ((leaf, _), (other_leaf, _)) = (cabling.socket_of("ash"), cabling.socket_of("elm"));
    let [leaf, other_leaf, birch] = [leaf, other_leaf, cabling.node("birch")].map(Node::lid);
    let query = |what: String, names: &[&str]| {
        let answer = subnet.tool(&format!("ibccquery {what}"));
        Vec::from_iter(names.iter().map(|name| count(&answer, name)))
    };

    subnet.tool(&format!("ibccconfig SS {leaf} 0x1f 0x1e 0x0 0x9 8 0x3 1:5 77"));
    let names = ["Threshold", "Packet_Size", "CS_Threshold", "CS_ReturnDelay", "Marking_Rate"];
    assert_eq!(query(format!("SS {leaf}"), &names), [9, 8, 3, 0x4005, 77]);
    assert_eq!(query(format!("SS {other_leaf}"), &names), [0; 5]);

    subnet.tool(&format!("ibccconfig SP {leaf} 3 1 0 0xb 16 500"));
    let names = ["Threshold", "Packet_Size", "Cong_Parm_Marking_Rate"];
    assert_eq!(query(format!("SP {leaf} 3"), &names), [11, 16, 500]);

    subnet.tool(&format!("ibccconfig CS {birch} 1 0x1 150 2 3 4"));
    let names = ["Port_Control", "CCTI_Timer", "CCTI_Increase", "Trigger_Threshold", "CCTI_Min"];
    assert_eq!(query(format!("CS {birch}"), &names), [1, 150, 2, 3, 4]);

    let entries: String = (0..64).map(|entry| format!(" {}:{}", entry % 4, 100 * entry)).collect();
    subnet.tool(&format!("ibccconfig CT {birch} 63 0 {entries}"));
    let table = subnet.tool(&format!("ibccquery CT {birch}"));
    assert_eq!(count(&table, "CCTI_Limit"), 63);
    let multipliers = fields(&table, "CCT_Multiplier").into_iter().map(number);
    assert!(multipliers.eq((0..64).map(|entry| 100 * entry)), "{table}");

    assert!(query(format!("CI {birch}"), &["ControlTableCap"])[0] > 0);
    assert_eq!([leaf, birch].map(|lid| query(format!("CL {lid}"), &["LogType"])[0]), [1, 2]);
}

fn a_hundred_clients_work_at_once(manager: Manager) {
    let subnet = Subnet::up(manager);
    let cabling = subnet.discover();
    let host = |client: usize| subnet.hosts[client % subnet.hosts.len()].as_str();
    let spawn = |host, line: String| subnet.spawn(host, &line.split(' ').collect::<Vec<_>>());

    // Each server has an OUI of its own, and they all stay open to the end.
    let ping = |client| format!("ibping -f -c 5 -o {} {}", client + 1, cabling.node(host(client)).lid());
    let servers =
        Vec::from_iter((0..100).map(|client| spawn(host(client), format!("ibping -S -o {}", client + 1))));
    for client in 0..100 {
        let answers = || subnet.attempt_on(host(client + 5), &ping(client)).stdout.contains(" 5 received");
        wait_until(&format!("server {client} answers"), answers);
    }

    let tools = ["ibnetdiscover -t 20000", "saquery -t 20000 NR"];
    let clients = Vec::from_iter((0..100).map(|client| spawn(host(client / 2), tools[client % 2].into())));
    for (client, output) in clients.into_iter().map(Process::wait).enumerate() {
        let printed = output.success().stdout;
        if client % 2 == 0 {
            Cabling::parse(&printed).assert_same_as(&cabling);
        } else {
            assert_eq!(
                sorted(fields(&printed, "node_guid").into_iter().map(number)),
                sorted(cabling.0.keys().copied())
            );
        }
    }
    assert!(!servers.iter().any(Process::has_ended));
}
