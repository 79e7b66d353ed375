//! Chooses what links code for Hexagon: the user's program or function, the SDK's linker, or lld.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fs, io};

use precast_os::programs::{self, INSTALLATION, on_path};

use crate::Error;
use crate::toolchain::{Compiler, newest};

/// Links objects, its second argument, into the file that its first names, as a linker would with
/// the flags in its third.
pub type LinkFunction = dyn Fn(&Path, &[PathBuf], &[&str]) -> io::Result<()> + Send + Sync;

static REGISTERED: Mutex<Option<(String, Arc<LinkFunction>)>> = Mutex::new(None);

/// Links all later code for Hexagon with `link`, unless a build names a linker of its own.
pub fn register_linker(name: String, link: Arc<LinkFunction>) {
    *REGISTERED.lock().unwrap_or_else(PoisonError::into_inner) = Some((name, link));
}

fn registered() -> Option<(String, Arc<LinkFunction>)> {
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

fn sdk() -> Option<PathBuf> {
    env::var_os("HEXAGON_TOOLCHAIN").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// What decides the linker where a build names none, and so what a cache must tell apart.
pub fn ambient_linker() -> (Option<String>, Option<PathBuf>) {
    (registered().map(|(name, _)| name), sdk())
}

pub enum Linker {
    /// lld, with a command that runs it.
    Lld(Box<dyn Fn() -> Command>),
    /// Another program, and the libraries that follow the objects.
    Program(PathBuf, Vec<PathBuf>),
    Function(String, Arc<LinkFunction>),
}

impl Linker {
    /// The linker `named`, else the registered one, else the SDK's, else lld. `version` is the
    /// architecture, as in `v68`.
    pub fn find(named: Option<&Path>, version: &str, compiler: &Compiler) -> Result<Self, Error> {
        if let Some(named) = named {
            let program = if named.components().count() == 1 { on_path(named) } else { Some(named.into()) };
            let checked = program.ok_or_else(|| "it is not on the PATH".to_owned()).and_then(executable);
            return checked.map(|program| Self::Program(program, Vec::new())).map_err(|reason| Error::NoLinker {
                setting: format!("--linker is {:?}", named.display().to_string()),
                reason,
                help: "give --linker a program that takes the arguments of ld, or leave it out to link with lld".to_owned(),
            });
        }
        if let Some((name, link)) = registered() {
            return Ok(Self::Function(name, link));
        }
        if let Some(folder) = sdk() {
            let program = executable(folder.join("bin/hexagon-link")).map_err(|reason| Error::NoLinker {
                setting: format!("HEXAGON_TOOLCHAIN is {:?}", folder.display().to_string()),
                reason,
                help: "set HEXAGON_TOOLCHAIN to the SDK's Tools folder, which holds bin/hexagon-link, \
                       or unset it to link with lld"
                    .to_owned(),
            })?;
            let libraries = folder.join(format!("target/hexagon/lib/{version}/G0/pic"));
            let libgcc = ["libgcc.a", "libgcc.so"]
                .map(|name| libraries.join(name))
                .into_iter()
                .find(|path| path.exists());
            return Ok(Self::Program(
                program,
                libgcc.and_then(|path| std::path::absolute(path).ok()).into_iter().collect(),
            ));
        }
        let compiler = compiler.clone();
        match newest("ld.lld").next() {
            Some(program) => Ok(Self::Lld(Box::new(move || programs::command(&program)))),
            None if compiler.own_lld().is_some() => {
                Ok(Self::Lld(Box::new(move || compiler.own_lld().expect("it has one"))))
            }
            None => Err(Error::NoLinker {
                setting: "neither --linker nor HEXAGON_TOOLCHAIN is set".to_owned(),
                reason: "there is no `ld.lld` on the PATH".to_owned(),
                help: format!("install lld ({}), or name another linker with one of those", INSTALLATION.lld),
            }),
        }
    }
}

/// `program` as a path that means the same in any folder, or why it cannot be run.
fn executable(program: PathBuf) -> Result<PathBuf, String> {
    let program = programs::at(&program).unwrap_or(program);
    match fs::metadata(&program) {
        Ok(file) if programs::is_executable(&file) => {
            std::path::absolute(&program).map_err(|error| error.to_string())
        }
        Ok(_) => Err(format!("{} is not executable", program.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(format!("{} does not exist", program.display()))
        }
        Err(error) => Err(format!("{} cannot be read: {error}", program.display())),
    }
}
