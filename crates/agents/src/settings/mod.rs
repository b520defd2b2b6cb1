//! Adds skillcell to a client's own files, takes it out again, and says how things stand.

mod document;
mod edit;
mod files;
mod places;
mod plan;
mod record;
mod status;
mod wanted;

pub use self::places::{Level, Machine};
pub use self::plan::{FileChange, Plan};
pub use self::status::{Status, status};
