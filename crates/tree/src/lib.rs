//! The one way to walk, size, copy and remove a tree that a script or a tenant can touch.
//!
//! Whoever controls such a tree can swap a folder for a link at any moment, nest folders without end, and take
//! permissions away. So everything here goes by [`Folder`] handles, one name at a time, and follows no link. Nothing
//! recurses or builds whole paths, so neither depth nor the length of a path is limited, and a walk holds a fixed
//! number of descriptors. Whatever cannot be read is reported, and a [`Budget`] that runs out is an error.
//!
//! The cost is a system call or two more for each folder than a walk by path needs.

mod budget;
mod cursor;
mod draft;
mod folder;
mod parallel;
mod status;
mod trail;
mod walk;
mod whole;

pub use budget::{Budget, is_over_budget};
pub use cursor::Cursor;
pub use draft::Draft;
pub use folder::{Entry, Folder, is_gone};
pub use parallel::walk_in_parallel;
pub use status::{Kind, Status};
pub use trail::Trail;
pub use walk::{Step, Walk};
pub use whole::{copy, remove, size};
