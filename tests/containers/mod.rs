//! softib in containers: under their limits, as their first process, and many runs at once.

mod container;
mod entries;
mod limits;
mod loading;
mod parallel;
mod scale;
mod ulimits;
