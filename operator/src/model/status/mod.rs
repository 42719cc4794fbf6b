//! What users are told: reasons, findings and the objects that they name.

mod acceptance;
mod object_ref;
mod reason;
mod verdicts;

pub use acceptance::*;
pub use object_ref::*;
pub use reason::*;
pub use verdicts::*;
