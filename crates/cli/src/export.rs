//! `precast export-c`.

use std::path::PathBuf;

use anyhow::Result;
use precast::ExportOptions;

use crate::args::{Compiling, once_each};
use crate::terminal;

/// Write a model as C99 that needs no heap, for a microcontroller
#[derive(clap::Args)]
#[command(mut_arg("targets", |target| target.help("Write for T: c99, cortex-m4 (also for M7) or cortex-m55 [default: c99]")))]
pub struct Args {
    /// An ONNX or TFLite model
    model: PathBuf,
    /// The folder to write. An earlier export in it is replaced, and other files stay
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The C identifier that files and functions begin with [default: model, or with --microtvm default]
    #[arg(long)]
    name: Option<String>,
    /// A pool of RAM and the most to use of it, as in dtcm=64K. Repeat it, fastest first
    #[arg(long = "pool", value_name = "NAME=BYTES", value_parser = pool)]
    pools: Vec<(String, usize)>,
    /// The same for the weights, as in flash=1M
    #[arg(long = "constant-pool", value_name = "NAME=BYTES", value_parser = pool)]
    constant_pools: Vec<(String, usize)>,
    /// Add tvmgen_NAME.h, the interface that microTVM generated
    #[arg(long)]
    microtvm: bool,
    /// Name the field for an input or an output in that interface, as in Identity=output
    #[arg(long = "field", value_name = "TENSOR=FIELD", value_parser = field, requires = "microtvm")]
    fields: Vec<(String, String)>,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn export(args: Args) -> Result<()> {
    let mut options = ExportOptions::new().compile(args.compiling.options()?).microtvm(args.microtvm);
    options = args.name.iter().fold(options, ExportOptions::name);
    options = args.pools.iter().fold(options, |options, (name, bytes)| options.pool(name, *bytes));
    options = args
        .constant_pools
        .iter()
        .fold(options, |options, (name, bytes)| options.constant_pool(name, *bytes));
    options = once_each("--field", &args.fields)?
        .into_iter()
        .fold(options, |options, (tensor, field)| options.field(tensor, field));
    let needs = precast::export_c(&args.model, &args.output, &options)?;
    let (folder, ram, constants) = (args.output.display(), needs.ram_bytes, needs.constant_bytes);
    terminal::status(&format!(
        "wrote {folder}, which needs {ram} bytes of RAM and has {constants} bytes of constants"
    ));
    Ok(())
}

fn pool(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text.split_once('=').ok_or("write it as NAME=BYTES, as in sram=256K")?;
    let lower = size.to_lowercase();
    let bytes = lower.strip_prefix("0x").map_or_else(
        || {
            let (digits, unit) =
                lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
            let unit = match unit {
                "" | "b" => 1,
                "k" | "kb" | "kib" => 1 << 10,
                "m" | "mb" | "mib" => 1 << 20,
                _ => return None,
            };
            digits.parse::<usize>().ok()?.checked_mul(unit)
        },
        |digits| usize::from_str_radix(digits, 16).ok(),
    );
    Ok((
        name.into(),
        bytes.ok_or(format!("`{size}` is not a number of bytes, such as 4096, 0x1000, 64K or 1M"))?,
    ))
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    let (tensor, field) = text.rsplit_once('=').ok_or("write it as TENSOR=FIELD, as in Identity=output")?;
    Ok((tensor.into(), field.into()))
}
