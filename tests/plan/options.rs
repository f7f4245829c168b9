//! An option has an effect, or is refused.

use crate::support::desk::Desk;
use crate::support::printed::assert_has;

#[test]
fn an_option_that_would_change_nothing_is_refused() {
    let desk = Desk::new();
    for (line, phrase) in [
        ("check --all --json", "'--all' cannot be used with '--json'"),
        ("check --engine ftree --vls 2", "--vls would have no effect"),
        ("route --engine minhop --vls 4 -o tables", "only the engines auto, dor and acyclic"),
    ] {
        assert_has(&desk.run(&format!("softib {line}")).code(2).stderr, &[phrase]);
    }
    assert!(!desk.path("tables").exists());
}

#[test]
fn an_engine_or_vls_at_their_defaults_still_replace_a_folders_tables() {
    let desk = Desk::new();
    desk.write("d/scan", desk.run("softib export").success().stdout);
    desk.run("softib route d/scan -o d/tables").success();
    for (options, engine) in [("", "file"), (" --engine auto", "ftree"), (" --vls 1", "ftree")] {
        assert_eq!(
            desk.run(&format!("softib check d --json{options}")).success().json()["routes"]["engine"],
            engine
        );
    }
}
