//! The subnet manager: MADs and time in, MADs out.
