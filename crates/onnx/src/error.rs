//! The errors of a part of a model.

pub(crate) use precast_graph::import::{known_names, within};

/// The result of importing a part of a model.
pub(crate) type Result<T, E = precast_graph::Error> = std::result::Result<T, E>;

/// The error that says just this.
pub(crate) fn invalid(message: impl ToString) -> precast_graph::Error {
    precast_graph::Error::Invalid(message.to_string())
}
