//! Runs one fabric: its clients, clean-up and event log.
