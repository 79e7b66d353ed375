//! What fusion makes of each value.

/// What becomes of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing reads it: attention has taken its place.
    Unused,
    /// It is computed where it is read.
    Inlined,
    /// It is stored, because that is cheaper.
    Stored,
    /// It is stored, because a reader needs it in memory.
    Pinned,
}
