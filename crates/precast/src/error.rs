//! The one error type.

use std::fmt;
use std::path::Path;

use precast_device::DeviceError;
#[cfg(feature = "compiler")]
use precast_driver::Need;
use precast_runtime::{LoadError, RunError};

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause and what to do about it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[cfg(feature = "compiler")]
    needs: Vec<Need>,
}

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The model is malformed, or cannot be compiled as it is.
    Model,
    /// There is no working C compiler.
    Toolchain,
    /// The artifact is damaged, too new or not trusted, or has no variant that the device can run.
    Artifact,
    /// The device is missing, has too little memory, or failed.
    Device,
    /// A tensor, a name or an option does not suit the model.
    Input,
    /// A fault in precast itself.
    Internal,
    /// The run was [cancelled](crate::Cancellation).
    Cancelled,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            #[cfg(feature = "compiler")]
            needs: Vec::new(),
        }
    }

    /// Puts the name of a file or a setting ahead of the message.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(crate) fn about_file(self, path: Option<&Path>) -> Self {
        match path {
            Some(path) => self.about(path.display()),
            None => self,
        }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What a compile would have to know of the inputs, if that might help.
    #[cfg(feature = "compiler")]
    pub(crate) fn needs(&self) -> &[Need] {
        &self.needs
    }

    // These are not `From`, which would make the inner crates' errors part of the API.

    pub(crate) fn device(error: DeviceError) -> Self {
        Self::new(ErrorKind::Device, error)
    }

    pub(crate) fn load(error: LoadError) -> Self {
        Self::new(
            if matches!(error, LoadError::Device(_)) { ErrorKind::Device } else { ErrorKind::Artifact },
            error,
        )
    }

    pub(crate) fn run(error: RunError) -> Self {
        let kind = match error {
            RunError::Device(_) => ErrorKind::Device,
            RunError::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Input,
        };
        Self {
            #[cfg(feature = "compiler")]
            needs: matches!(error, RunError::Size(_)).then_some(Need::Shapes).into_iter().collect(),
            ..Self::new(kind, error)
        }
    }

    #[cfg(feature = "compiler")]
    pub(crate) fn driver(error: precast_driver::Error) -> Self {
        use precast_driver::{Error as Driver, ExportError as Export};
        let kind = match error {
            Driver::Load(error) => return Self::load(error),
            Driver::Run(error) => return Self::run(error),
            Driver::Io { .. } | Driver::Export(Export::Io { .. } | Export::InTheWay { .. }) => ErrorKind::Io,
            Driver::NotAModel { .. } | Driver::Import { .. } | Driver::Export(Export::Unbounded { .. }) => {
                ErrorKind::Model
            }
            Driver::Toolchain(_) | Driver::Export(Export::Unlinkable { .. }) => ErrorKind::Toolchain,
            Driver::Internal(_) | Driver::Export(Export::Invalid(_)) => ErrorKind::Internal,
            Driver::Input(_) | Driver::Export(_) => ErrorKind::Input,
        };
        Self { needs: error.needs().into(), ..Self::new(kind, error) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// This is what `unwrap` and a failing `main` print, so the message keeps its lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}
