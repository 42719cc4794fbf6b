//! Small values and helpers that every other subject uses.

mod basics;
mod notation;
mod pool;
pub mod sealed;
mod stamp;
mod text;
mod uid;

pub use basics::*;
pub use notation::*;
pub use pool::*;
pub use sealed::{Data, digest, hash};
pub use stamp::*;
pub use text::*;
pub use uid::*;
