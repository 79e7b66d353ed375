//! What the integers of a quantised tensor stand for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A code stands for `(code - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantisation {
    /// The distance between neighbouring codes. It is positive and finite.
    pub scale: f32,
    /// The code for 0.
    pub zero_point: i32,
}

impl Eq for Quantisation {}

impl fmt::Display for Quantisation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "scale {}, zero point {}", self.scale, self.zero_point)
    }
}
