//! Tells a toolchain that does not work from generated code that is invalid.

use std::fs;

use super::build::Build;
use crate::c::Unit;
use crate::{Error, Source};

/// A kernel that is known to be valid.
const PROBE: &str = "#include \"prelude.h\"\nENTRY void probe(f32x4_at *x) { *x += *x; }\n";

/// What compilers, assemblers and linkers say of code that they refuse.
const REFUSALS: [&str; 3] = ["error: ", "Error: ", "undefined reference"];

/// What they say when they crash, run out of memory, or are too old for an instruction.
const OWN_TROUBLES: [&str; 8] = [
    "internal compiler error",
    "PLEASE submit a bug report",
    "signal",
    "out of memory",
    "memory exhausted",
    "Cannot allocate memory",
    "Resource temporarily unavailable",
    "no such instruction",
];

impl Build<'_> {
    /// `error`, or [`Error::InvalidCode`] if the compiler refused the code and can build other code
    /// with the same flags. If it `links`, it must be able to do that too.
    pub(super) fn blame(&self, error: Error, links: bool) -> Error {
        match error {
            Error::Failed { program, log, .. } if is_refusal(&log) && self.works(links) => {
                Error::InvalidCode { program, log }
            }
            _ => error,
        }
    }

    fn works(&self, links: bool) -> bool {
        let unit = Unit { source: Source { name: "kernels_probe.c".into(), text: PROBE.into() }, kernels: 0 };
        fs::write(self.folder.join(&unit.source.name), PROBE).is_ok()
            && self.compile(&unit).is_ok()
            && (!links || self.link(&[unit]).is_ok())
    }
}

fn is_refusal(log: &str) -> bool {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
    mentions(&REFUSALS) && !mentions(&OWN_TROUBLES)
}
