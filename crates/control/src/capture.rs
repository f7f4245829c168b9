//! A connection that captures packets. The daemon sends it [`Event`]s.

use serde::{Deserialize, Serialize};

use crate::Frame;
use crate::requests::role;

role!(Capture { EndCapture });

/// The packets that the daemon already has still come.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndCapture;

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Frames {
        frames: Vec<Frame>,
        /// Those that there was no room for since the last event.
        lost: u64,
        /// Those that are still to come.
        behind: u64,
    },
    Ended,
}
