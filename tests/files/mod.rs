//! Users' files: how they are packed, the limits of every reader, and the files that earlier versions wrote.

mod limits;
mod packed;
mod released;
