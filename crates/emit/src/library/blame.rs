//! Tells a toolchain that does not work, or is too old, from generated code that is invalid.

use std::fs;

use precast_artifact::{Feature, Target};

use super::build::Build;
use super::extensions::{EXTENSIONS, Extension};
use crate::c::{Dialect, Unit};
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
    /// `error`, or a more exact one: [`Error::UnknownFeature`] if the compiler is too old for the
    /// target, and [`Error::InvalidCode`] if it refused the code and can build other code with the
    /// same flags. If it `links`, it must be able to do that too.
    pub(super) fn blame(&self, error: Error, links: bool) -> Error {
        let Error::Failed { program, log, .. } = &error else { return error };
        let program = program.clone();
        match self.unknown_feature() {
            Some((feature, lesser)) => Error::UnknownFeature { program, feature, lesser },
            None if is_refusal(log) && self.builds(PROBE, links) => {
                Error::InvalidCode { program, log: log.clone() }
            }
            None => error,
        }
    }

    /// The first of the target's features that the compiler or its assembler does not know, and the
    /// target that has only the features before it, for which they work.
    fn unknown_feature(&self) -> Option<(Feature, Target)> {
        let mut target = self.dialect.target.clone();
        let extensions: Vec<_> = EXTENSIONS.iter().filter(|extension| extension.is_in(&target)).collect();
        target.features.retain(|&feature| extensions.iter().all(|extension| extension.feature != feature));
        let builds = |target: &Target, text: &str| {
            let (dialect, compiler) = (Dialect { target, ..self.dialect }, self.compiler.clone());
            Build { dialect, compiler, listener: None, ..*self }.builds(text, false)
        };
        (!extensions.is_empty() && !self.dialect.options.portable && builds(&target, PROBE)).then_some(())?;
        extensions.into_iter().find_map(|&Extension { feature, instruction, .. }| {
            let lesser = target.clone();
            target.features.insert(feature);
            let probe = format!("void probe(void) {{ __asm__(\"{instruction}\"); }}\n");
            (!builds(&target, &probe)).then_some((feature, lesser))
        })
    }

    fn builds(&self, text: &str, links: bool) -> bool {
        let unit = Unit { source: Source { name: "kernels_probe.c".into(), text: text.into() }, kernels: 0 };
        fs::write(self.folder.join(&unit.source.name), text).is_ok()
            && self.compile(&unit).is_ok()
            && (!links || self.link(&[unit]).is_ok())
    }
}

fn is_refusal(log: &str) -> bool {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
    mentions(&REFUSALS) && !mentions(&OWN_TROUBLES)
}
