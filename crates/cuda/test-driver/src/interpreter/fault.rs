//! What stops a kernel or a copy.

#[derive(Clone, Copy)]
pub enum Cause {
    Stray,
    Misaligned,
    /// Anything that a card would not notice, or would hang on.
    Other,
}

pub struct Fault {
    pub cause: Cause,
    /// The lane that is to blame, in a kernel.
    pub lane: usize,
    pub text: String,
}

pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

#[cold]
pub fn fault<T>(cause: Cause, lane: usize, text: String) -> Result<T> {
    Err(Box::new(Fault { cause, lane, text }))
}
