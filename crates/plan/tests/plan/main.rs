//! Findings, comparisons and exports.

mod common;
mod compare;
mod exports;
mod findings;
mod rates;
