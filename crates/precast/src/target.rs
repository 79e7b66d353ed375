//! The kinds of machine that code is compiled for.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// A kind of machine, written as on the command line.
///
/// ```
/// let target: precast::Target = "x86-64-v4+vnni".parse()?;
/// assert_eq!(target.to_string(), "x86-64-v4+vnni");
/// assert_eq!("hexagon-v79".parse::<precast::Target>()?.to_string(), "hexagon-v73");
/// assert!(precast::Target::portable().len() > 1);
/// # Ok::<(), precast::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target(pub(crate) precast_artifact::Target);

impl Target {
    /// This machine, with every feature that it has.
    pub fn host() -> Self {
        Self(precast_artifact::Target::host())
    }

    /// The targets that between them serve every CPU of this machine's architecture.
    pub fn portable() -> Vec<Self> {
        precast_artifact::Target::portable(Self::host().0.arch).into_iter().map(Self).collect()
    }

    /// The targets that a name on the command line stands for: one, or with `portable` several.
    pub fn named(name: &str) -> Result<Vec<Self>> {
        if name == "portable" { Ok(Self::portable()) } else { Ok(vec![name.parse()?]) }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "host" => Ok(Self::host()),
            "portable" => {
                Err(Error::new(ErrorKind::Input, "`portable` is several targets, where one is needed"))
            }
            _ if is_later_hexagon(name) => "hexagon-v73".parse(),
            _ => name.parse().map(Self).map_err(|error| Error::new(ErrorKind::Input, error)),
        }
    }
}

/// Code for v73 serves all that follow it. An artifact still says v73, so that a release which
/// tells them apart can.
fn is_later_hexagon(name: &str) -> bool {
    name.strip_prefix("hexagon-v").and_then(|version| version.parse::<u8>().ok()) > Some(73)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
