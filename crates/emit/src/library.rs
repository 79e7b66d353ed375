//! Builds kernels into one shared library, on every core.

mod blame;
mod build;
mod extensions;
mod hexagon;

use std::fs;

use precast_artifact::{Arch, Target};
use precast_kernel::Kernel;

use self::build::{Build, folder_error, hexagon_version};
use crate::c::{self, Dialect, Source};
use crate::linker::Linker;
use crate::scratch::Scratch;
use crate::{BuildOptions, Error, Toolchain};

/// A built library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    /// An ELF shared object that needs no other, with an entry point named after each kernel.
    pub code: Vec<u8>,
    /// What it was built from.
    pub sources: Vec<Source>,
}

impl Toolchain {
    /// Builds `kernels`, telling `progress` how many are done and how many there are. The bytes
    /// depend only on the arguments and on the compiler.
    pub fn build(
        &self,
        kernels: &[Kernel],
        target: &Target,
        options: &BuildOptions,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Library, Error> {
        let host = if cfg!(target_arch = "aarch64") { Arch::Aarch64 } else { Arch::X86_64 };
        let arch = if options.portable { host } else { target.arch };
        let compiler = self.compiler_for(arch)?;
        let dialect = Dialect { target, options, family: compiler.family };
        let (mut sources, mut units, mut linker) = (c::headers(dialect), c::units(kernels, dialect), None);
        if target.arch == Arch::Hexagon && !options.portable {
            linker = Some(Linker::find(self.linker.as_deref(), hexagon_version(target), &compiler)?);
            let (headers, around) = hexagon::sources(kernels, target);
            sources.extend(headers);
            units.extend(around);
        }
        sources.extend(units.iter().map(|unit| unit.source.clone()));

        let folder = Scratch::new().map_err(folder_error)?;
        // Some RAM disks for Windows cannot say what a path's canonical form is.
        let folder = &precast_os::files::canonicalize(folder.path()).unwrap_or_else(|_| folder.path().into());
        let build = Build { compiler, arch, dialect, folder, listener: self.listener.clone() };
        for source in &sources {
            fs::write(build.folder.join(&source.name), &source.text).map_err(folder_error)?;
        }
        let mut done = 0;
        let compiled = build.compile_all(&units, |unit| {
            done += unit.kernels;
            progress(done, kernels.len());
        });
        let linked = compiled.and_then(|()| match &linker {
            Some(linker) => build.link_for_hexagon(linker, &units),
            None => build.link(&units),
        });
        let code = linked.map_err(|error| build.blame(error, linker.is_none()))?;
        Ok(Library { code, sources })
    }
}
