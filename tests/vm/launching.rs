//! `softib vm` itself: streams, statuses, files, and each way in which a guest can end.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::guest::{Guest, equip, qemu_of, setting};
use crate::manual::commands::follow_with;
use crate::support::account::{Account, public_folder};
use crate::support::{Fabric, Process, SOFTIB, Sandbox, run, wait_until};

fn is_gone(pid: Pid) -> bool {
    // A zombie has no command line.
    fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).unwrap_or_default().is_empty()
}

#[test]
#[ignore = "boots a guest"]
fn a_command_has_its_streams_files_and_status_even_from_inside_a_host() {
    let (sandbox, top) = (Sandbox::new(), TempDir::new().unwrap());
    let [work, kept, package] =
        ["a b,c:d", "kept,id=x", "package, unpacked"].map(|name| top.path().join(name));
    [&work, &kept, &package.join("bin")].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::write(work.join("seen"), "the machine's\n").unwrap();
    symlink("/usr/bin/echo", package.join("bin/unpacked")).unwrap();
    let input = Vec::from_iter((0..300_000u32).map(|n| b'a' + (n % 23) as u8));
    fs::write(top.path().join("input"), &input).unwrap();

    let script = r#"cat; { pwd; cat seen; echo lost >seen; echo kept >"$1/file"; unpacked "$2" "$WORD"
        hostname; id -u; ulimit -l; getent hosts node9; env | grep -c -e SOFTIB -e libsoftib; } >&2
        sleep 1000 & exit 7"#;
    let mut command = sandbox.softib(&["run", "--netns", "--", SOFTIB, "vm", "node2"]);
    equip(&mut command).current_dir(&work).env("WORD", "a \"word\"");
    command.arg("--write").arg(&kept).arg("--overlay").arg(&package);
    command.args(["--", "sh", "-c", script, "sh"]).arg(&kept).arg("$(two words)");
    let output =
        Process::spawn_with_stdin(&mut command, File::open(top.path().join("input")).unwrap()).wait();

    let output = output.code(7);
    assert!(output.stdout.as_bytes() == input, "{} bytes came back", output.stdout.len());
    let said =
        Vec::from_iter(output.stderr.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    let directory = work.to_str().unwrap();
    let hosts = "10.77.0.9 node9 node9-ib0";
    assert_eq!(
        said,
        [directory, "the machine's", "$(two words) a \"word\"", "node2", "0", "unlimited", hosts, "0"]
    );
    assert_eq!(fs::read_to_string(work.join("seen")).unwrap(), "the machine's\n");
    assert_eq!(fs::read_to_string(kept.join("file")).unwrap(), "kept\n");
}

#[test]
#[ignore = "boots a guest"]
fn an_ordinary_user_boots_a_bare_kernel_package_and_signals_its_command() {
    let (account, files) = (Account::ordinary(), public_folder());
    // The checkout may be closed to this user. The copy lacks the modules' index, as a package does.
    let copy = r#"for name in "$1"/*; do cp -al "$name" . 2>/dev/null || cp -a "$name" .; done
        find kernel -name 'modules.*' ! -name modules.order ! -name modules.builtin ! -name '*.modinfo' -delete
        find kernel -type d '(' -name gpu -o -name media -o -name sound -o -name wireless ')' -prune -exec rm -r {} +"#;
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/vm");
    run(Sandbox::new().command("sh").args(["-ec", copy, "sh"]).arg(unpacked).current_dir(&files)).success();
    run(&mut account.softib(&["up"])).success();

    let script =
        "modprobe dummy && trap 'echo caught; trap - TERM; kill $$' TERM && echo ready; sleep 1000 & wait";
    let mut command = account.softib(&["vm", "node1", "--kernel"]);
    command.arg(files.path().join("kernel")).args(["--", "sh", "-c", script]);
    command.env("SOFTIB_QEMU", files.path().join("qemu-system-x86_64"));
    command.env("SOFTIB_OVERLAY", files.path().join("tools")).env("XDG_CACHE_HOME", account.file("cache"));
    let softib = Process::spawn(&mut command);
    softib.wait_for_stdout("ready\n");
    let qemu = qemu_of(&softib);
    softib.signal(Signal::TERM);
    let output = softib.wait();
    assert_eq!(
        (&*output.stdout, output.status.signal()),
        ("ready\ncaught\n", Some(libc::SIGTERM)),
        "{output}"
    );
    assert!(is_gone(qemu));
}

#[test]
#[ignore = "boots a guest"]
fn with_no_command_a_terminal_gets_a_shell() {
    let (fabric, folder) = (Fabric::up(&[]), TempDir::new().unwrap());
    let keys = folder.path().join("keys");
    fs::write(&keys, "tty; stty size; exit 5\n").unwrap();
    let mut command = fabric.command("script");
    command.args(["-qec", r#"stty rows 31 cols 97; "$SOFTIB" vm node1"#, "/dev/null"]);
    equip(&mut command).env("SOFTIB", SOFTIB).env("SHELL", "/bin/sh");
    let output = Process::spawn_with_stdin(&mut command, File::open(keys).unwrap()).wait().code(5);
    assert!(output.stdout.contains("/dev/pts/0\r\n31 97\r\n"), "{output}");
}

#[test]
#[ignore = "boots guests"]
fn a_panic_and_a_killed_qemu_are_explained() {
    let fabric = Fabric::up(&[]);
    let [panicking, killed] = Guest::boot_all(&fabric, ["node1", "node2"]);
    // The kernel loads this module by itself. There is no way out but the fabric.
    killed.sh("mkdir /run/m; mount -t configfs none /run/m; ip link add d0 type dummy; ip link del d0");
    assert_eq!(killed.sh("ls /sys/class/net | grep -v '^ib'; ip route show default"), "lo\n");
    let job = killed.spawn("echo started; sleep 1000");
    job.wait_for_stdout("started");
    killed.kill_qemu();
    let said = killed.softib().stderr();
    assert!(job.has_ended() && said.contains("the QEMU of the guest on node2 died (signal: 9"), "{said}");

    panicking.spawn("echo c >/proc/sysrq-trigger");
    wait_until("softib has ended", || panicking.softib().has_ended());
    let said = panicking.softib().stderr();
    assert!(said.contains("guest on node1 panicked") && said.contains("sysrq_handle_crash"), "{said}");
    assert!(panicking.console().contains("Linux version"));
}

#[test]
#[ignore = "boots guests"]
fn a_guest_ends_with_its_host_or_its_own_power() {
    let fabric = Fabric::up(&["fat-tree:hosts=8,rails=2", "--netns", "--addresses=10.7.2.1/16"]);
    let [unplugged, halted] = Guest::boot_all(&fabric, ["node1", "node2"]);
    let shown = unplugged.sh("ibstat -l; ip -4 -br address | awk '/^ib/ { print $1, $2, $3 }'");
    assert_eq!(shown, "mlx4_0\nmlx4_1\nib0 UP 10.7.2.1/16\nib1 UP 10.7.2.9/16\n");
    fabric.ask("host down node1");
    halted.spawn("echo o >/proc/sysrq-trigger");
    for (guest, reason) in [(unplugged, "guest on node1 was ended"), (halted, "guest on node2 shut down")] {
        wait_until("softib has ended", || guest.softib().has_ended());
        assert!(guest.softib().stderr().contains(reason), "{}", guest.softib());
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_killed_softib_leaves_nothing() {
    let (fabric, temporary) = (Fabric::up(&[]), TempDir::new().unwrap());
    let mut command = fabric.softib(&["vm", "node1", "--", "sh", "-c", "echo ready; sleep 1000"]);
    let softib = Process::spawn(equip(&mut command).env("TMPDIR", temporary.path()));
    softib.wait_for_stdout("ready\n");
    let qemu = qemu_of(&softib);
    softib.signal(Signal::KILL);
    wait_until("QEMU has ended", || is_gone(qemu));
    wait_until("the host's adapter is closed", || fabric.status()["open_devices"] == 0);
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn what_is_wrong_with_a_request_is_named() {
    let (fabric, folder) = (Fabric::up(&[]), TempDir::new().unwrap());
    let refusal = |variable: Option<(&str, &str)>, words: &[&str]| {
        let mut command = fabric.softib(&["vm"]);
        run(equip(&mut command).envs(variable).current_dir(&folder).args(words)).code(2).stderr
    };
    let has = |said: String, text: &str| assert!(said.contains(text), "{said}");
    has(refusal(None, &["node99", "true"]), "node99");
    has(refusal(None, &["node1", "--kernel", "absent", "true"]), "no kernel in absent: No such file");
    has(refusal(None, &["node1", "--kernel", ".", "true"]), "there is no boot/vmlinuz-VERSION");
    ["boot", "lib/modules/1/kernel"]
        .iter()
        .for_each(|name| fs::create_dir_all(folder.path().join(name)).unwrap());
    fs::write(folder.path().join("boot/vmlinuz-1"), "text").unwrap();
    has(refusal(None, &["node1", "--kernel", ".", "true"]), "vmlinuz-1 is not a Linux kernel");
    has(refusal(None, &["node1", "--write", "absent", "true"]), "cannot share absent");
    has(refusal(Some(("SOFTIB_QEMU", "/absent")), &["node1", "true"]), "SOFTIB_QEMU names /absent");
    has(refusal(Some(("SOFTIB_QEMU", "true")), &["node1", "true"]), "has neither of the devices");
    has(refusal(None, &["node1", "--qemu-arg=-absent", "true"]), "-absent: invalid option");
    has(refusal(None, &["node1", "absent"]), "in the guest on node1: cannot run absent: No such file");
}

#[test]
#[ignore = "boots a guest"]
fn a_qemu_of_the_users_own_finds_the_adapter() {
    let (fabric, temporary) = (Fabric::up(&[]), TempDir::new().unwrap());
    let mut command = fabric.softib(&["vm", "node1", "--attach", "--memory", "256"]);
    let softib = Process::spawn(equip(&mut command).env("TMPDIR", temporary.path()));
    softib.wait_for_stdout("\n");
    // With no root the kernel panics, which ends QEMU.
    let line = r#"exec "$0" -nodefaults -display none -serial stdio -no-reboot -kernel "$1"/boot/vmlinuz-* \
        -append 'console=ttyS0 panic=-1' "#;
    let mut qemu = fabric.command("sh");
    qemu.arg("-c")
        .arg(format!("{line}{}", softib.stdout()))
        .args(["SOFTIB_QEMU", "SOFTIB_KERNEL"].map(setting));
    let output = run(&mut qemu).success();
    assert!(output.stdout.contains("[15b3:1003]"), "{output}");
    softib.wait().success();
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "boots guests"]
fn the_manuals_commands_run() {
    follow_with("docs/guests.md", equip);
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn doctor_finds_what_guests_need_and_only_notes_what_is_lacking() {
    let sandbox = Sandbox::new();
    let verdicts = |lacking: &[&str]| {
        let mut command = sandbox.softib(&["doctor", "--json"]);
        equip(&mut command).envs(lacking.iter().map(|variable| (variable, "/absent")));
        let report = run(&mut command).success().json();
        let checks = report["checks"].as_array().unwrap();
        ["QEMU", "guest kernel", "modprobe"].map(|name| {
            let check = checks.iter().find(|check| check["name"] == name).unwrap();
            (check["verdict"] == "ok", check["found"].as_str().unwrap().contains("/absent"))
        })
    };
    assert_eq!(verdicts(&[]), [(true, false); 3]);
    assert_eq!(verdicts(&["SOFTIB_QEMU", "SOFTIB_KERNEL"]), [(false, true), (false, true), (true, false)]);
}
