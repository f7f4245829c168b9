//! Routing engines, and a checker that shares no logic with them.
