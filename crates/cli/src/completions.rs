//! `precast completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Command, terminal};

/// Print a script that completes these commands in a shell
///
/// In bash, `source <(precast completions bash)` brings it into use.
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn completions(Args { shell }: Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "precast", &mut script);
    terminal::print_verbatim(&String::from_utf8(script)?)
}
