//! The files of a sweep's folder: `sweep.json`, and a point's result.

#![no_main]

#[path = "../../src/sim/sweep/grid.rs"]
#[expect(dead_code, reason = "the command uses more of it")]
mod grid;
#[path = "../../src/sim/sweep/manifest.rs"]
mod manifest;

use manifest::Manifest;
use softib_fuzz::assert_printable;
use softib_sim::Summary;

/// `grid` takes it from the module above.
type Setting = (String, String);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match manifest::parse(bytes) {
        Ok(grid) => {
            for point in [0, grid.len() / 2, grid.len() - 1] {
                assert_printable(format!("'{}'", grid.describe(point)));
            }
            assert!(manifest::parse(&serde_json::to_vec(&Manifest::of(&grid)).unwrap()).unwrap() == grid);
        }
        Err(error) => assert_printable(error),
    }
    match manifest::from_json::<Summary>(bytes) {
        Ok(summary) => {
            assert_eq!(
                manifest::from_json::<Summary>(&serde_json::to_vec(&summary).unwrap()).unwrap(),
                summary
            )
        }
        Err(error) => assert_printable(error),
    }
});
