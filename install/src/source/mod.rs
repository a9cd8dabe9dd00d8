//! The user's own files: where each rendered object is written, and a patch that changes them.

mod copy;
mod edit;
pub(crate) mod locate;
mod patch;
mod text;

pub use patch::patch_sources;
