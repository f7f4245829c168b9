//! The settings of Open MPI and OpenSM, as the preload library looks through them.

#![no_main]
#![allow(dead_code, reason = "only the parsers of these modules are used")]

#[path = "../../crates/compat/src/opensm.rs"]
mod opensm;
#[path = "../../crates/compat/src/settings_file.rs"]
mod settings_file;
#[path = "../../crates/compat/src/site_settings.rs"]
mod site_settings;
#[path = "../../crates/compat/src/launchers/users_choices.rs"]
mod users_choices;

type Variables = std::collections::BTreeMap<std::ffi::OsString, std::ffi::OsString>;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(users_choices::parameters_in(text).all(|name| text.contains(name)));
    assert!(opensm::files_in(text).len() <= text.len());
    assert_eq!(site_settings::without_exclusions(text).lines().count(), text.lines().count());
});
