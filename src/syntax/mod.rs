//! Our statements and PRAGMAs, as commands.

mod command;

pub use command::*;
