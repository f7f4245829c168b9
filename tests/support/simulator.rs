//! An ibsim that belongs to one test.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::io::PipeReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use softib_topo::{NodeKind, Topology};
use tempfile::TempDir;

use crate::support::{Output, Process, SOFTIB, command, program, run, wait_until};

/// Every client names it, so that none can stray onto a real adapter.
const ADAPTER: &str = "ibsim0";

pub struct Simulator {
    _process: Process,
    socket: String,
    /// Clients litter their working folder.
    folder: TempDir,
}

impl Simulator {
    pub fn of_file(file: &Path) -> Self {
        Self::start(&fs::read(file).unwrap(), None)
    }

    /// Clients name a node by its description.
    pub fn of_recipe(recipe: &str) -> Self {
        Self::start(in_ibsims_form(&softib_topo::build(recipe).unwrap()).as_bytes(), None)
    }

    /// The console takes commands such as `Unlink`.
    pub fn start(cabling: &[u8], console: Option<PipeReader>) -> Self {
        let folder = tempfile::Builder::new().prefix("softib-ibsim-").tempdir().unwrap();
        let socket = folder.path().file_name().unwrap().to_str().unwrap().to_owned();
        fs::write(folder.path().join("fabric.txt"), cabling).unwrap();
        let mut ibsim = command("ibsim");
        ibsim.args(console.is_none().then_some("-n")).current_dir(&folder).env("IBSIM_SOCKNAME", &socket);
        ibsim.args("-s -N 14000 -S 2000 -P 90000 -L 49152 fabric.txt".split(' '));
        let process = Process::spawn_with_stdin(&mut ibsim, console.map_or(Stdio::null(), Stdio::from));
        wait_until("ibsim listens", || {
            assert!(!process.has_ended(), "{process}");
            String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap()).contains(&format!("@{socket}:ctl"))
        });
        Self { _process: process, socket, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A program on the node with this name, or else on the file's first.
    pub fn client(&self, node: Option<&str>, program: &str) -> Command {
        let mut client = command("ibsim-run");
        client.arg(program).current_dir(&self.folder).env("IBSIM_SOCKNAME", &self.socket);
        client.env_remove("LD_PRELOAD").env_remove("IBSIM_SERVER_NAME").env_remove("SIM_HOST");
        client.envs(node.map(|node| ("SIM_HOST", node)));
        client
    }

    pub fn sm(&self, node: Option<&str>, options: &str) -> Command {
        let mut sm = self.client(node, SOFTIB);
        sm.args(["sm", "--ca", ADAPTER]).args(options.split_whitespace());
        sm
    }

    pub fn opensm(&self, node: &str, port_guid: &str) -> Process {
        self.opensm_with(Some(node), &["-g", port_guid])
    }

    pub fn opensm_with(&self, node: Option<&str>, options: &[&str]) -> Process {
        Process::spawn(self.opensm_command(node, self.folder.path()).args(options))
    }

    /// It reads and writes only files in this simulator's folder, and in `dumps`.
    pub fn opensm_command(&self, node: Option<&str>, dumps: &Path) -> Command {
        fs::write(self.path("opensm.conf"), "force_log_flush TRUE\n").unwrap();
        let mut opensm = self.client(node, &program("opensm"));
        opensm.args(["-F", "opensm.conf", "-P", "none.conf", "-f", "stdout"]);
        opensm.env("OSM_CACHE_DIR", self.folder.path()).env("OSM_TMP_DIR", dumps);
        opensm
    }

    /// Runs one of the diagnostics on the file's first node.
    #[track_caller]
    pub fn diagnose(&self, line: &str) -> Output {
        let mut words = line.split(' ');
        run(self.client(None, &program(words.next().unwrap())).args(["-C", ADAPTER]).args(words)).success()
    }
}

/// The entries of a dump, by switch GUID and LID.
pub fn entries(dump: &str) -> HashMap<(u64, u16), u8> {
    let (mut entries, mut switch) = (HashMap::new(), 0);
    for line in dump.lines() {
        if let Some((_, rest)) = line.split_once(" guid 0x") {
            switch = u64::from_str_radix(&rest[..16], 16).unwrap();
        } else if let Some(rest) = line.strip_prefix("0x") {
            entries
                .insert((switch, u16::from_str_radix(&rest[..4], 16).unwrap()), rest[5..8].parse().unwrap());
        }
    }
    entries
}

fn in_ibsims_form(topology: &Topology) -> String {
    let mut text = String::new();
    for (_, node) in topology.nodes() {
        let (key, kind) =
            if node.kind == NodeKind::Switch { ("switchguid", "Switch") } else { ("caguid", "Ca") };
        writeln!(text, "{key}={}\n{kind}\t{} \"{}\"", node.guid, node.port_count(), node.description)
            .unwrap();
        for (port, link) in node.links() {
            writeln!(text, "[{port}]\t\"{}\"[{}]", topology.node(link.peer.node).description, link.peer.port)
                .unwrap();
        }
        text.push('\n');
    }
    text
}
