//! `precast completions`.

use anyhow::Result;
use clap::{Arg, CommandFactory};
use clap_complete::Shell;

use crate::{Command, terminal};

/// Print a script that completes these commands in a shell
///
/// In bash, `source <(precast completions bash)` brings it into use.
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

/// What is offered for the options that take too many names to list, in the place of files.
const TARGETS: &str = "host portable x86-64 x86-64-v3 x86-64-v4 aarch64 spirv opencl \
                       cuda-sm75 cuda-sm80 cuda-sm90 hexagon-v66 hexagon-v68 hexagon-v69 hexagon-v73";
const BOARDS: &str = "c99 cortex-m4 cortex-m55";
const DEVICES: &str = "cpu cuda:0 level-zero:0 opencl:0 hexagon hexagon-sim";

fn with_usual_values(command: clap::Command) -> clap::Command {
    let targets = if command.get_name() == "export-c" { BOARDS } else { TARGETS };
    let offer = |option: Arg, names: &'static str| option.value_parser(names.split(' ').collect::<Vec<_>>());
    command.mut_args(|option| match option.get_long() {
        Some("target") => offer(option, targets),
        Some("device") => offer(option, DEVICES),
        _ => option,
    })
}

pub fn completions(Args { shell }: Args) -> Result<()> {
    let mut script = Vec::new();
    let mut command = Command::command().mut_subcommands(with_usual_values);
    clap_complete::generate(shell, &mut command, "precast", &mut script);
    terminal::print_verbatim(&String::from_utf8(script)?)
}
