//! Users' files: the limits of every reader, and the files that earlier versions wrote.

mod limits;
mod released;
