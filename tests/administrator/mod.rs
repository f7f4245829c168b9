//! The built-in subnet administrator, judged by osmtest and by OpenSM's answers to the same requests.

mod answers;
mod differential;
mod osmtest;
mod requests;
