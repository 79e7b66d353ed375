//! Why a file gives no model.

use std::fmt;

/// The result of importing a part of a model.
pub(crate) type Result<T, E = precast_graph::Error> = std::result::Result<T, E>;

/// Why a file gives no model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The bytes are not an ONNX model.
    #[error("it is not an ONNX model, or it is damaged or cut off: {0}")]
    Unreadable(String),
    /// Every operator that cannot be compiled.
    #[error(
        "it has {} operator{} that precast cannot compile{}",
        .0.len(),
        if .0.len() == 1 { "" } else { "s" },
        .0.iter().map(|refusal| format!("\n  {refusal}")).collect::<String>(),
    )]
    Unsupported(Vec<Refusal>),
    /// The model breaks a rule or a limit, or, in [`precast_graph::Error::NotKnown`], needs more of
    /// its inputs fixed.
    #[error(transparent)]
    Graph(#[from] precast_graph::Error),
}

/// An operator that cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its name, after its domain unless that is the default one.
    pub operator: String,
    /// The version of its domain that the model asks for.
    pub opset: Option<i64>,
    /// The first node that uses it.
    pub node: String,
    /// How many nodes use it.
    pub count: usize,
    /// Why it is refused.
    pub reason: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.operator.escape_debug())?;
        if let Some(opset) = self.opset {
            write!(f, " (opset {opset})")?;
        }
        match self.count {
            1 => write!(f, ", node {:?}: {}", self.node, self.reason),
            count => write!(f, ", nodes {:?} and {} more: {}", self.node, count - 1, self.reason),
        }
    }
}

/// The end of a message about an unknown name: the names that would have done.
pub(crate) fn known_names(names: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 20;
    let names: Vec<_> = names.map(|name| format!("{name:?}")).collect();
    match names.len() {
        0 => "it has none".into(),
        1..=SHOWN => format!("it has {}", names.join(", ")),
        count => format!("it has {} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

/// `error`, with the place where it arose in front.
pub(crate) fn within(place: impl fmt::Display, mut error: precast_graph::Error) -> precast_graph::Error {
    let (precast_graph::Error::Invalid(message) | precast_graph::Error::NotKnown { what: message, .. }) =
        &mut error;
    *message = format!("{place}: {message}");
    error
}
