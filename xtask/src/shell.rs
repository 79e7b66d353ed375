//! Running other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The repository, in which every chore runs.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}

/// The folder that cargo builds in. This program is `debug/xtask` in it, wherever it is.
pub fn target_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("cannot find the target folder")?.into())
}

/// `program` with the words of `arguments`.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    command
}

/// The cargo that started this program, with the words of `arguments`.
pub fn cargo(arguments: &str) -> Command {
    command(env!("CARGO"), arguments)
}

/// Ways to run a command that fail when it does.
pub trait Run {
    /// Shows the command and runs it.
    fn run(&mut self) -> Result<()>;

    /// Runs the command, and gives its standard output.
    fn text(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", spelled(self));
        let status = self.status().with_context(|| format!("cannot start `{}`", spelled(self)))?;
        ensure!(status.success(), "`{}` failed", spelled(self));
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{}`", spelled(self)))?;
        ensure!(output.status.success(), "`{}` failed", spelled(self));
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn spelled(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words: Vec<_> = program.into_iter().chain(command.get_args()).map(OsStr::to_string_lossy).collect();
    words.join(" ")
}
