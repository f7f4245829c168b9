//! `check`, `route`, `design`, `pcie` and `export`, judged by stock programs.

mod commands;
mod exports;
mod health;
mod inputs;
mod opensm;
mod options;
mod quality;
mod rates;
mod twins;
