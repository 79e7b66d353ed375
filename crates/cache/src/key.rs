//! The names of the cache's files.

use std::fmt;
use std::hash::{Hash, Hasher};

/// What a file is stored under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    /// The BLAKE3 hash of a value, so that nobody can make two values with one key.
    pub fn of(value: &impl Hash) -> Self {
        struct Blake3(blake3::Hasher);

        impl Hasher for Blake3 {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            fn finish(&self) -> u64 {
                unreachable!("only the whole hash is taken")
            }
        }

        let mut hasher = Blake3(blake3::Hasher::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().to_string())
    }

    /// A hash that a stored format or a protocol has laid down.
    pub fn from_digest(digest: u128) -> Self {
        Self(format!("{digest:032x}"))
    }

    /// Whether `text` is the spelling of some key.
    pub(crate) fn is_spelt(text: &str) -> bool {
        matches!(text.len(), 32 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
