//! The subnet administrator.
