//! Why a model was not compiled.

/// Why a model was not compiled. Whatever imports also compiles, if the target has room for it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It needs more memory of some kind than the target has.
    #[error("{0}")]
    TooLarge(String),
    /// A fault of the compiler's own, which a verifier caught after this stage.
    #[error("the compiler's IR is invalid after {0}: {1}")]
    Internal(String, String),
    /// Another such fault: a rewrite has asked the graph's builder for something invalid.
    #[error("the pass {0} failed at {1}")]
    Rewrite(&'static str, precast_graph::Error),
}

impl Error {
    /// Blames `stage` for what a verifier has found.
    pub(crate) fn after<E: ToString>(stage: &str) -> impl FnOnce(E) -> Self {
        move |fault| Self::Internal(stage.to_owned(), fault.to_string())
    }

    /// Blames `pass` for a rewrite that has failed.
    pub(crate) fn during(pass: &'static str) -> impl FnOnce(precast_graph::Error) -> Self {
        move |fault| Self::Rewrite(pass, fault)
    }
}
