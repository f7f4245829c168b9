//! A connection that captures packets. The daemon sends it [`Event`]s.

use serde::{Deserialize, Serialize};

use crate::Frame;
use crate::requests::role;

role!(Capture { EndCapture });

/// Ends the capture. The packets that the daemon already has are still sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndCapture;

/// What the daemon sends to a capture.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Frames {
        frames: Vec<Frame>,
        /// How many packets were dropped for lack of room since the last event.
        lost: u64,
        /// How many packets are still to come.
        behind: u64,
    },
    Ended,
}
