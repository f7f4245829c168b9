//! softib's settings give way to the user's.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::job::{Job, confine, mpirun};
use crate::support::library::Library::{self, Mpich, OpenMpi};
use crate::support::{Fabric, Output, Process, SOFTIB, file_of, path, run, wait_until};

const OVER_TCP: [(&str, &str); 3] = [("pml", "ob1"), ("btl", "tcp,self"), ("osc", "pt2pt")];
const AGENT: &str = "OMPI_MCA_plm_rsh_agent";
const BINDING: &str = "OMPI_MCA_hwloc_base_binding_policy";

pub fn home_with(file: &str, text: &str) -> TempDir {
    let home = TempDir::new().unwrap();
    fs::create_dir_all(home.path().join(file).parent().unwrap()).unwrap();
    fs::write(home.path().join(file), text).unwrap();
    home
}

fn two_ranks(fabric: &Fabric, library: Library, options: &str) -> Command {
    let mut command = mpirun(fabric, library, &format!("{options} -host node1,node9"));
    command.arg(library.check());
    command
}

#[test]
fn open_mpi_uses_tcp_wherever_the_user_asks_for_it() {
    let fabric = Fabric::up(&[]);
    let options = OVER_TCP.map(|(name, value)| format!("--mca {name} {value}")).join(" ");
    let variables = OVER_TCP.map(|(name, value)| (format!("OMPI_MCA_{name}"), value));
    let lines = OVER_TCP.map(|(name, value)| format!("{name} = {value}\n")).concat();
    let (home, tuning) = (home_with(".openmpi/mca-params.conf", &lines), file_of(&format!("{options}\n")));
    for command in [
        &mut two_ranks(&fabric, OpenMpi, &format!("{options} --mca btl_tcp_if_include ib0")),
        two_ranks(&fabric, OpenMpi, "").envs(variables),
        two_ranks(&fabric, OpenMpi, "").env("HOME", home.path()),
        &mut two_ranks(&fabric, OpenMpi, &format!("--tune {}", path(&tuning))),
    ] {
        Job::run(&fabric, command).assert_avoided_the_fabric();
    }
}

#[test]
fn choices_that_a_script_makes_count_too() {
    let fabric = Fabric::up(&[]);
    let options = OVER_TCP.map(|(name, value)| format!("--mca {name} {value}")).join(" ");
    let job = format!("{options} -host node1,node9 {}", OpenMpi.check());
    let mpirun = OpenMpi.mpirun();
    for script in [
        format!(
            "{mpirun} --mca btl_tcp_if_include ib0 --nooversubscribe --use-hwthread-cpus --map-by slot:PE=1 {job}"
        ),
        format!("export OMPI_MCA_btl_tcp_if_include=ib0; {mpirun} {job}"),
    ] {
        let script = file_of(&script);
        Job::run(&fabric, confine(&mut fabric.on("node1", &["sh", path(&script)])))
            .assert_avoided_the_fabric();
    }
}

#[test]
fn ucx_uses_the_transports_that_the_user_names() {
    let fabric = Fabric::up(&[]);
    let home = home_with("ucx.conf", "UCX_TLS=tcp,self\n");
    Job::run(&fabric, two_ranks(&fabric, Mpich, "").env("HOME", home.path())).assert_avoided_the_fabric();
    Job::run(&fabric, two_ranks(&fabric, OpenMpi, "").env("UCX_TLS", "tcp,self")).assert_avoided_the_fabric();
    Job::run(&fabric, two_ranks(&fabric, OpenMpi, "").env("UCX_TLS", "ud,self"))
        .assert_crossed(&["node1", "node9"]);
}

/// The cores that a rank on node2 may use.
fn cores(fabric: &Fabric, library: Library, options: &str) -> String {
    let mut command = mpirun(fabric, library, &format!("{options} -H node2"));
    run(command.args(["grep", "Cpus_allowed_list", "/proc/self/status"])).success().stdout
}

pub fn assert_binds_only_on_request(library: Library) {
    let fabric = Fabric::up(&[]);
    let unbound = cores(&fabric, library, "");
    assert!(fs::read_to_string("/proc/self/status").unwrap().contains(&unbound), "{unbound}");
    let bound = cores(&fabric, library, "--bind-to hwthread");
    assert!(!bound.contains([',', '-']), "{bound}");
    // Open MPI 4 refuses this beside a policy of no binding.
    cores(&fabric, library, "--use-hwthread-cpus --map-by slot:PE=1");
    let refused = run(mpirun(&fabric, library, "--nooversubscribe -H node2 -np 2").arg("true"));
    assert!(refused.stderr.contains("not enough slots"), "{refused}");
}

#[test]
fn ranks_are_bound_and_limited_only_on_request() {
    assert_binds_only_on_request(OpenMpi);
}

#[test]
fn the_users_own_remote_shell_is_used() {
    let fabric = Fabric::up(&[]);
    let home = home_with(".openmpi/mca-params.conf", "plm_rsh_agent = rsh\n");
    let start = |library, options| mpirun(&fabric, library, &format!("{options} -host node2 true"));
    for command in [
        start(OpenMpi, "").env(AGENT, "rsh"),
        start(OpenMpi, "").env("HOME", home.path()),
        &mut start(OpenMpi, "--mca plm_rsh_agent rsh"),
        start(Mpich, "").env("HYDRA_BOOTSTRAP_EXEC", "rsh"),
    ] {
        // Hydra may wait for ever after a remote shell has failed.
        let job = Process::spawn(command);
        let was_called = || job.stderr().contains("the decoy rsh was called");
        wait_until("the launcher calls a remote shell", || job.has_ended() || was_called());
        assert!(was_called(), "{job}");
    }
}

fn value<'a>(listing: &'a Output, name: &str) -> Option<&'a str> {
    listing.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
}

#[test]
fn exec_from_another_fabric_renews_only_its_own_settings() {
    let (first, second) = (Fabric::up(&[]), Fabric::up(&[]));
    let runtime = format!("SOFTIB_RUNTIME_DIR={}", second.runtime_dir().display());
    let hop = |change: &str| {
        let words = ["env", &runtime, change, SOFTIB, "--name", second.name(), "exec", "node2", "--", "env"];
        run(confine(&mut first.on("node1", &words))).success()
    };

    let listing = hop(&format!("{BINDING}=core"));
    assert!(value(&listing, AGENT).unwrap().starts_with(second.runtime_dir().to_str().unwrap()), "{listing}");
    assert_eq!(value(&listing, BINDING), Some("core"));
    let stale = |line: &&str| line.contains(first.runtime_dir().to_str().unwrap());
    assert_eq!(listing.stdout.lines().find(stale), None);

    let home = home_with(".openmpi/mca-params.conf", "hwloc_base_binding_policy = core\n");
    assert_eq!(value(&hop(&format!("HOME={}", home.path().display())), BINDING), None);
}
