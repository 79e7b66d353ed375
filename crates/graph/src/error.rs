//! Why a graph cannot be built, is not well formed, or fails when interpreted.

/// A fault in a graph, or in what it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The message says it all.
    #[error("{0}")]
    Invalid(String),
    /// Something that decides a rank or an axis is not known until the model runs.
    #[error("{what} must be known when compiling{}", flags(.constants, .shapes))]
    NotKnown {
        /// What is needed.
        what: String,
        /// The inputs on whose values it depends.
        constants: Vec<String>,
        /// The inputs on whose shapes it depends.
        shapes: Vec<String>,
    },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

fn flags(constants: &[String], shapes: &[String]) -> String {
    let constants = constants.iter().map(|name| format!(" --const {name}=FILE"));
    let shapes = shapes.iter().map(|name| format!(" --shape {name}=..."));
    let flags: String = constants.chain(shapes).collect();
    if flags.is_empty() { ", but the model computes it as it runs".into() } else { format!(": pass{flags}") }
}

/// Returns an [`Error::Invalid`] with a formatted message, as whatever error the function has.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::Error::Invalid(format!($($message)+)).into())
    };
}

/// [`bail!`]s unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($message)+),
        }
    };
}
