//! Each step of a scenario happens at its time, and no sooner.

use softib_control::command::{ListFaults, Played};
use softib_control::faults::{Fault, LinkChange, Mark, When};

use crate::rig::{Rig, at, link, ms, received};

fn cables_down(rig: &mut Rig) -> usize {
    rig.command(ListFaults).cables.iter().filter(|cable| cable.down).count()
}

/// How many cables are down after each of these waits.
fn follow<const N: usize>(rig: &mut Rig, waits: [u64; N]) -> [usize; N] {
    waits.map(|wait| {
        rig.advance(ms(wait));
        cables_down(rig)
    })
}

#[test]
fn steps_count_from_the_start_or_from_the_step_before() {
    let mut rig = Rig::new();
    let command = rig.play(vec![
        (at(1000), link("node2", LinkChange::Down)),
        (When::After(Mark::Time(ms(500))), link("node3", LinkChange::Down)),
        (at(3_600_000), Fault::Restore),
    ]);
    assert_eq!(follow(&mut rig, [999, 1, 499, 1, 3_598_499]), [0, 1, 1, 2, 2]);
    assert!(matches!(&received(&command)[..], [Ok(Played::Fault(_)), Ok(Played::Fault(_))]));
    assert_eq!(follow(&mut rig, [1]), [0]);
    assert_eq!(received(&command).pop(), Some(Ok(Played::Finished)));
}

#[test]
fn a_cable_flaps_by_its_period_and_ends_plugged_in() {
    let mut rig = Rig::new();
    let command = rig.play(vec![(at(0), link("node2", LinkChange::Flap { count: 2, period: ms(100) }))]);
    assert_eq!(follow(&mut rig, [0, 49, 1, 49, 1, 49]), [1, 1, 0, 0, 1, 1]);
    assert!(!received(&command).contains(&Ok(Played::Finished)));
    assert_eq!(follow(&mut rig, [1, 1000]), [0, 0]);
    assert_eq!(received(&command), [Ok(Played::Finished)]);
}

#[test]
fn a_scenario_and_its_flaps_end_with_their_command() {
    let mut rig = Rig::new();
    let flap = LinkChange::Flap { count: 100, period: ms(100) };
    let command = rig.play(vec![(at(0), link("node2", flap)), (at(1000), link("node3", LinkChange::Down))]);
    assert_eq!(cables_down(&mut rig), 1);
    drop(command);
    assert_eq!(follow(&mut rig, [0, 100, 2000]), [0, 0, 0]);
    assert!(rig.command(ListFaults).is_empty());
}

#[test]
fn restore_ends_other_scenarios_and_tells_their_commands() {
    let mut rig = Rig::new();
    let command = rig.play(vec![(at(1000), link("node2", LinkChange::Down))]);
    rig.apply(Fault::Restore);
    let why = "another command's `restore` ended it, with 1 of its steps left";
    assert_eq!(received::<Played>(&command), [Err(why.to_owned())]);
    assert_eq!(follow(&mut rig, [2000]), [0]);
}

#[test]
fn a_scenario_that_names_what_is_not_there_takes_no_step() {
    let mut rig = Rig::new();
    let command =
        rig.play(vec![(at(0), link("node2", LinkChange::Down)), (at(1), link("nowhere", LinkChange::Down))]);
    assert!(matches!(&received::<Played>(&command)[..], [Err(why)] if why.contains("nowhere")));
    assert_eq!(follow(&mut rig, [10]), [0]);
}
