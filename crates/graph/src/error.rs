//! Why a graph cannot be built, is not well formed, or fails when interpreted.

/// A fault in a graph, or in what it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The message says it all.
    #[error("{0}")]
    Invalid(String),
    /// Something that decides a rank or an axis is not known until the model runs.
    #[error("{what} must be known when compiling{}", flags(.needs))]
    NotKnown {
        /// What is needed.
        what: String,
        /// What it depends on, of the inputs.
        needs: Vec<Need>,
    },
}

/// Something about the inputs that must be known when compiling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The rank of the input of this name.
    Rank(String),
    /// Its shape.
    Shape(String),
    /// Its elements.
    Values(String),
    /// The shapes of some inputs, and it is not clear which.
    Shapes,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

fn flags(needs: &[Need]) -> String {
    let flag = |need: &Need| match need {
        Need::Rank(input) | Need::Shape(input) => format!("--shape {input}=..."),
        Need::Values(input) => format!("--const {input}=FILE"),
        Need::Shapes => "--shape INPUT=...".into(),
    };
    let flags = precast_tensor::listed(needs.iter().map(flag).collect(), 6, " ");
    if flags.is_empty() { ", but the model computes it as it runs".into() } else { format!(": pass {flags}") }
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
