//! Hazards: their lines, their places in programs, and their tally.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use softib_control::command::GetStatus;
use softib_control::device::{ClaimQpns, ReportHazard};
use softib_control::send_request;
use softib_daemon::log::{self, Entry, Level};
use softib_verbs::{CodePlace, Hazard};
use tempfile::TempDir;

use crate::rig::{Device, Rig, open};

const SOURCE: &str = include_str!("poster.c");

fn report(device: &Device, kind: Hazard, places: &[CodePlace]) {
    let (text, cure) = ("node1 QP 0x12: send (wr_id 7) is wrong".to_owned(), "Mend it".to_owned());
    device.connection.notify(ReportHazard { kind, text, cure, places: places.to_vec() }).unwrap();
}

fn last_entry(rig: &mut Rig) -> Entry {
    rig.settle();
    log::entries(rig.directory()).pop().unwrap()
}

/// What the log makes of some places.
fn describe(rig: &mut Rig, places: &[CodePlace]) -> String {
    let device = open(rig, "node1");
    report(&device, Hazard::Unfenced, places);
    let message = last_entry(rig).message;
    message.split_once("; posted at ").unwrap().1.split_once(". Mend it").unwrap().0.to_owned()
}

fn place(module: &Path, offset: u64) -> CodePlace {
    CodePlace { module: module.to_str().unwrap().to_owned(), offset }
}

/// Builds `poster.c`, and returns the places that it prints.
fn build(folder: &TempDir, command: &str) -> Vec<CodePlace> {
    fs::write(folder.path().join("poster.c"), SOURCE).unwrap();
    let script = format!("{command} -w -o poster poster.c && ./poster");
    let output = Command::new("sh").args(["-c", &script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let offsets = String::from_utf8(output.stdout).unwrap();
    offsets.lines().map(|offset| place(&folder.path().join("poster"), offset.parse().unwrap())).collect()
}

fn line_of(comment: &str) -> usize {
    1 + SOURCE.lines().position(|line| line.ends_with(&format!("/* {comment} */"))).unwrap()
}

#[test]
fn a_hazard_has_its_own_level_and_names_its_kind_and_host() {
    let mut rig = Rig::new();
    let device = open(&mut rig, "NODE1");
    report(&device, Hazard::ChangedSource, &[]);
    let entry = last_entry(&mut rig);
    assert_eq!((entry.level, &*entry.kind), (Level::Hazard, "changed-source"));
    assert_eq!(entry.host.as_deref(), Some("node1"));
    let line = format!(
        " hazard  node1 QP 0x12: send (wr_id 7) is wrong. Mend it [changed-source] [test, pid {}]\n",
        std::process::id()
    );
    assert!(entry.text_line().ends_with(&line), "{entry:?}");
    assert_eq!(rig.command(GetStatus).hazards, 1);
}

#[test]
fn an_allowed_hazard_is_an_event_and_is_not_counted() {
    let mut rig = Rig::allowing("fat-tree:hosts=2,radix=4", &[Hazard::StaleKey]);
    let device = open(&mut rig, "node1");
    report(&device, Hazard::Unfenced, &[]);
    report(&device, Hazard::StaleKey, &[]);
    let entry = last_entry(&mut rig);
    assert_eq!((entry.level, &*entry.kind), (Level::Event, "stale-key"));
    assert_eq!(rig.finish().total, 1);
}

#[test]
fn the_tally_has_a_line_for_each_kind_and_place_up_to_a_limit() {
    let mut rig = Rig::new();
    let device = open(&mut rig, "node1");
    let at = |offset| [place(Path::new("/no/such"), offset)];
    report(&device, Hazard::StaleKey, &at(0));
    for offset in (0..100).chain([0, 0]) {
        report(&device, Hazard::Unfenced, &at(offset));
        rig.settle();
    }
    let tally = rig.finish();
    assert_eq!((tally.total, tally.examples.len()), (103, 40));
    assert_eq!(Vec::from_iter(tally.examples[..3].iter().map(|(_, count)| *count)), [1, 3, 1]);
}

#[test]
fn the_last_hazard_of_a_program_is_counted_even_behind_a_call() {
    let mut rig = Rig::new();
    let device = open(&mut rig, "node1");
    send_request(device.connection.as_fd(), ClaimQpns { block: 0 }, &[]).unwrap();
    report(&device, Hazard::UnsentRequests, &[]);
    drop(device);
    assert_eq!(rig.finish().total, 1);
}

#[test]
fn a_place_is_the_line_that_posted_however_the_program_was_built() {
    let (mut rig, folder) = (Rig::new(), TempDir::new().unwrap());
    let poster = format!("send_block (poster.c:{})", line_of("posts"));
    let both = format!("{poster}, called from main (poster.c:{})", line_of("calls"));
    // Each replaces the last, under the same name.
    for (command, expected) in [
        ("cc -g -O0", &poster),
        ("cc -g -O2", &both),
        ("cc -g -O2 -no-pie", &both),
        ("cc -gdwarf-4 -gz -O1", &both),
    ] {
        assert_eq!(describe(&mut rig, &build(&folder, command)), *expected, "{command}");
    }
    let places = build(&folder, "cc -g -O2");
    assert_eq!(describe(&mut rig, &[places[0].clone(), place(Path::new(&places[0].module), 9)]), poster);
}

#[test]
fn without_lines_a_place_is_a_symbol_and_without_symbols_an_offset() {
    let (mut rig, folder) = (Rig::new(), TempDir::new().unwrap());
    for command in ["cc -O0", "cc -O2", "cc -O2 -s -rdynamic"] {
        let text = describe(&mut rig, &build(&folder, command));
        assert!(
            text.starts_with("send_block+0x") && text.ends_with(" (poster)") && !text.contains(','),
            "{text}"
        );
    }
    let places = build(&folder, "cc -O2 -s");
    assert_eq!(describe(&mut rig, &places), format!("{}+{:#x}", places[0].module, places[0].offset));
}

#[test]
fn a_mangled_name_is_spelt_as_in_the_source() {
    let (mut rig, folder) = (Rig::new(), TempDir::new().unwrap());
    let text = describe(&mut rig, &build(&folder, "cc -O2 -Dsend_block=_ZN4ring4pushEi"));
    assert!(text.starts_with("ring::push(int)+0x"), "{text}");
}

#[test]
fn a_module_that_is_no_program_gives_its_name_as_text() {
    let (mut rig, folder) = (Rig::new(), TempDir::new().unwrap());
    let program = fs::read(&build(&folder, "cc -g -O2")[0].module).unwrap();
    let [pipe, huge, cut, missing] = ["pipe", "huge", "cut", "missing"].map(|name| folder.path().join(name));
    mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
    fs::File::create(&huge).unwrap().set_len(1 << 40).unwrap();
    fs::write(&cut, &program[..program.len() / 2]).unwrap();
    for module in [&pipe, &huge, &cut, &missing, folder.path()] {
        for offset in [0, 0x1100, u64::MAX] {
            assert_eq!(
                describe(&mut rig, &[place(module, offset)]),
                format!("{}+{offset:#x}", module.display())
            );
        }
    }
    assert_eq!(describe(&mut rig, &[place(Path::new("/a\n\"b\"\x1b[2J"), 1)]), "/a \"b\" [2J+0x1");
}

#[test]
fn a_damaged_program_never_stops_the_daemon() {
    let (mut rig, folder) = (Rig::new(), TempDir::new().unwrap());
    let places = build(&folder, "cc -g -O2");
    let (program, mut rng) = (fs::read(&places[0].module).unwrap(), fastrand::Rng::with_seed(1));
    for round in 0..100 {
        let mut damaged = program.clone();
        (0..40).for_each(|_| damaged[rng.usize(..program.len())] = rng.u8(..));
        let module = folder.path().join(round.to_string());
        fs::write(&module, damaged).unwrap();
        describe(&mut rig, &[place(&module, places[0].offset)]);
    }
}
