//! Findings, comparisons and exports.

mod bill;
mod common;
mod compare;
mod exports;
mod findings;
mod health;
mod plans;
mod rates;
