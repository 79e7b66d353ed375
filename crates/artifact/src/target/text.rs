//! The names of targets, as the command line and the file spell them: `x86-64-v4+vnni`.

use std::fmt;
use std::str::FromStr;

use super::{Arch, Feature, Target};

/// A name that features can be added to.
struct Level {
    name: &'static str,
    arch: Arch,
    features: &'static [Feature],
    extras: &'static [Feature],
}

/// Within an architecture, each level includes those before it.
const LEVELS: &[Level] = &[
    Level { name: "x86-64", arch: Arch::X86_64, features: &[], extras: &[] },
    Level { name: "x86-64-v3", arch: Arch::X86_64, features: &[Feature::V3], extras: &[] },
    Level {
        name: "x86-64-v4",
        arch: Arch::X86_64,
        features: &[Feature::V3, Feature::V4],
        extras: &[Feature::Vnni, Feature::Bf16],
    },
    Level { name: "aarch64", arch: Arch::Aarch64, features: &[], extras: &[Feature::DotProd] },
];

impl Feature {
    /// What follows the `+` or `-` in a target's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::V3 => "v3",
            Self::V4 => "v4",
            Self::Vnni => "vnni",
            Self::Bf16 => "bf16",
            Self::DotProd => "dotprod",
        }
    }
}

/// The name that a CPU's data sheet would use.
impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V3 => "AVX2 and FMA",
            Self::V4 => "AVX-512",
            Self::Vnni => "AVX-512 VNNI",
            Self::Bf16 => "AVX-512 BF16",
            Self::DotProd => "the dot-product instructions",
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Target::new(*self, &[]).fmt(f)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reached = |level: &&Level| {
            level.arch == self.arch && level.features.last().is_none_or(|&top| self.has(top))
        };
        let level = LEVELS.iter().rfind(reached).expect("every architecture has a baseline");
        f.write_str(level.name)?;
        let mut extras = self.features.iter().filter(|feature| !level.features.contains(feature));
        extras.try_for_each(|feature| write!(f, "+{}", feature.name()))
    }
}

/// Text that names no target.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a target; the targets are {known}", known = known_targets())]
pub struct ParseTargetError(String);

fn known_targets() -> String {
    let spell = |level: &Level| {
        level.extras.iter().fold(level.name.to_owned(), |name, extra| format!("{name}[+{}]", extra.name()))
    };
    format!("host, portable, {}", LEVELS.iter().map(spell).collect::<Vec<_>>().join(", "))
}

impl FromStr for Target {
    type Err = ParseTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unknown = || ParseTargetError(text.to_owned());
        let mut parts = text.split('+');
        let name = parts.next();
        let level = LEVELS.iter().find(|level| Some(level.name) == name).ok_or_else(unknown)?;
        let mut target = Target::new(level.arch, level.features);
        for part in parts {
            target
                .features
                .insert(*level.extras.iter().find(|extra| extra.name() == part).ok_or_else(unknown)?);
        }
        Ok(target)
    }
}
