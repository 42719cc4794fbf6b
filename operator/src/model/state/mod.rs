//! What is stored in `podnet-state`: the migration, its record and the addons' settings.

mod addons;
mod carried;
mod history;
pub mod layout;
mod migration;
mod pace;
mod stored;

pub use addons::*;
pub use carried::*;
pub use history::*;
pub use layout::*;
pub use migration::*;
pub use pace::*;
pub use stored::*;
