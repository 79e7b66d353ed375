//! `precast export-c` writes a model as C for a microcontroller.

use std::path::PathBuf;

use anyhow::Result;
use precast::{ExportOptions, Footprint};
use serde_json::json;

use crate::args::Compiling;
use crate::args::values::{field, once_each, pool};
use crate::terminal;

/// Write a model as C99 that needs no heap, for a microcontroller
#[derive(clap::Args)]
#[command(mut_arg("targets", |target| target.help("Write for T: c99, cortex-m4 (also for M7) or cortex-m55 [default: c99]")))]
pub struct Args {
    /// An ONNX or TFLite model
    model: PathBuf,
    /// The folder to write. An earlier export in it is replaced, and other files stay
    #[arg(short, value_name = "DIR", required_unless_present = "outputs")]
    output: Option<PathBuf>,
    /// The C identifier that files and functions begin with [default: "model", or "default" with --microtvm]
    #[arg(long)]
    name: Option<String>,
    /// A pool of RAM and its size, as in dtcm=64K. Repeat it for several, fastest first. If the model does not
    /// fit, its layers run a few rows at a time
    #[arg(long = "pool", value_name = "NAME=BYTES", value_parser = pool)]
    pools: Vec<(String, usize)>,
    /// The same for the weights, as in flash=1M
    #[arg(long = "constant-pool", value_name = "NAME=BYTES", value_parser = pool)]
    constant_pools: Vec<(String, usize)>,
    /// Keep float inputs and outputs, which --precision int8 --calibrate would otherwise quantise
    #[arg(long)]
    float_io: bool,
    /// Add tvmgen_NAME.h, the interface that microTVM generated
    #[arg(long)]
    microtvm: bool,
    /// Name the field for an input or an output in that interface, as in Identity=output
    #[arg(long = "field", value_name = "TENSOR=FIELD", value_parser = field, requires = "microtvm")]
    fields: Vec<(String, String)>,
    /// Print the memory that it needs, and what was done to make it fit, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn export(mut args: Args) -> Result<()> {
    let output = args.compiling.required_destination(args.output);
    let mut options = ExportOptions::new().compile(args.compiling.options(None)?).microtvm(args.microtvm);
    options = options.float_io(args.float_io);
    if let Some(name) = args.name {
        options = options.name(name);
    }
    for (name, bytes) in args.pools {
        options = options.pool(name, bytes);
    }
    for (name, bytes) in args.constant_pools {
        options = options.constant_pool(name, bytes);
    }
    for (tensor, field) in once_each("--field", &args.fields)? {
        options = options.field(tensor, field);
    }
    let needs = precast::export_c(&args.model, &output, &options)?;
    if args.json {
        return terminal::print_json(&json!({
            "ram_bytes": needs.ram_bytes,
            "constant_bytes": needs.constant_bytes,
            "unpatched_ram_bytes": needs.unpatched_ram_bytes,
            "patched_layers": needs.patched_layers,
            "streamed_layers": needs.streamed_layers,
            "extra_instructions_percent": needs.extra_instructions_percent,
        }));
    }
    let (folder, ram, constants) = (output.display(), needs.ram_bytes, needs.constant_bytes);
    terminal::status(&format!(
        "wrote {folder}, which needs {ram} bytes of RAM and has {constants} bytes of constants"
    ));
    if let Some(measures) = measures(&needs) {
        let (whole, percent) = (needs.unpatched_ram_bytes, needs.extra_instructions_percent);
        terminal::status(&format!(
            "it would have needed {whole} bytes, so it {measures}, for about {percent} % more instructions"
        ));
    }
    Ok(())
}

/// What was done to make the model fit, if anything.
fn measures(needs: &Footprint) -> Option<String> {
    let layers = |count: usize| if count == 1 { "layer" } else { "layers" };
    let (patched, streamed) = (needs.patched_layers, needs.streamed_layers);
    let each = [
        (patched > 0).then(|| format!("computes {patched} {} in patches", layers(patched))),
        (streamed > 0).then(|| format!("streams {streamed} recurrent {}", layers(streamed))),
    ];
    each.into_iter().flatten().reduce(|first, second| format!("{first} and {second}"))
}
