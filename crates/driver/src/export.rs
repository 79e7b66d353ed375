//! From a model to a folder of C for a microcontroller.

mod budget;

use std::path::Path;

use precast_access::Readers;
use precast_artifact::{Arch, Declaration, Interface, Target};
use precast_export::{Answer, Export, Folder};
use precast_graph::{Model, interpret_briefly, tensor_of};
use precast_quantise::has_floats;
use precast_tensor::{DType, Tensor, listed};

use self::budget::Fitted;
pub use self::budget::Reduction;
use crate::isolate::isolated;
use crate::stages::{interface, lower};
use crate::{Error, ExportError, Files, Options, Precision, Source, seeded_inputs};

/// The most rounds of a loop that working out the self-test's answer waits for.
const MOST_ROUNDS: i64 = 10_000;

/// The memory that an exported model needs, besides its code and its stack.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The bytes of all workspace pools.
    pub ram_bytes: usize,
    /// The bytes of all constant pools.
    pub constant_bytes: usize,
    /// What was done to make it fit its pools, if anything.
    pub reduction: Option<Reduction>,
}

/// Compiles a model and writes its C into `folder`, which a failure leaves as it was.
pub fn export_c(
    source: &Source,
    options: &Options,
    how: &precast_export::Options,
    folder: &Path,
) -> Result<Footprint, Error> {
    let target = target(options)?;
    // With no target among the options, the quantiser would take it to be this machine.
    let options = &Options { targets: vec![target.clone()], ..options.clone() };
    how.check()?;
    Files::of(source, options).exporting(folder).check()?;
    source.read_all_weights();
    isolated(|| {
        let sized = source.with_default_sizes(options)?;
        let mut imported = source.import_unquantised(&sized, &[])?.only_version(0);
        require_fixed_inputs(&imported.model)?;
        imported.quantise_for_export(&sized, how.float_io)?;
        let compiled = lower(&imported, &target, options, Default::default(), false)?;
        let mut interface = interface(&imported, &compiled.program);
        if interface.is_marshalled() {
            options.note(&marshalling_note(&interface, how.name()));
            interface = Interface {
                strings: interface.strings,
                ..Interface::of(&compiled.program, interface.metadata)
            };
        }
        options.progress.report("planning memory", 0, 0);
        let fitted = Fitted::new(compiled, (&target, &interface), (options, how))?;
        let export =
            Export::plan(fitted.model(), how).map_err(|error| advised(error, &imported.model, options))?;
        options.progress.report("working out the self-test's answer", 0, 0);
        let answer = known_answer(&fitted.compiled.model, &interface);
        options.progress.report("writing", 0, 0);
        write_folder(&export.folder(answer.as_ref().ok())?, folder, &imported.readers, options)?;
        if let Err(cause) = answer {
            options.note(&format!(
                "there is no self-test, since the model does not run on made-up inputs: {cause}"
            ));
        }
        let (ram_bytes, constant_bytes) = (export.ram_bytes(), export.constant_bytes());
        Ok(Footprint { ram_bytes, constant_bytes, reduction: fitted.reduction })
    })
}

/// Writes `files` into `root`, and tells which of the last export's are gone.
pub(crate) fn write_folder(
    files: &Folder,
    root: &Path,
    readers: &Readers,
    options: &Options,
) -> Result<(), Error> {
    let removed = files.write(root, readers)?;
    if !removed.is_empty() {
        options.note(&format!("removed these files of the earlier export: {}", listed(removed, 12, ", ")));
    }
    Ok(())
}

/// Tells of the quantiser, if a float model is too large for its pools.
fn advised(error: ExportError, model: &Model, options: &Options) -> Error {
    let is_too_large = matches!(error, ExportError::Workspace { .. } | ExportError::Constants { .. });
    let is_calibrated = options.precision == Precision::Int8 && options.samples.is_some();
    match is_too_large && !is_calibrated && has_floats(&model.graph) {
        true => Error::Input(format!(
            "{error}\nhelp: the model has floats; with --precision int8 --calibrate SAMPLES, its tensors and weights \
             take about a quarter of the room"
        )),
        false => error.into(),
    }
}

fn target(options: &Options) -> Result<Target, Error> {
    let problem = match &options.distinct_targets()[..] {
        _ if options.tuning.is_some() => "--tune cannot measure a microcontroller; leave it out".into(),
        _ if options.targets.is_empty() => return Ok(Target::new(Arch::Microcontroller, &[])),
        [target] if target.arch == Arch::Microcontroller => return Ok(target.clone()),
        [target] => format!("C is exported for c99, cortex-m4 or cortex-m55, and not for {target}"),
        _ => "C is exported for one target at a time: c99, cortex-m4 or cortex-m55".into(),
    };
    Err(Error::Input(problem))
}

/// Says what C has in the place of the inputs and outputs that are not tensors of numbers.
fn marshalling_note(interface: &Interface, name: &str) -> String {
    let has =
        |is_meant: fn(&Declaration) -> bool| interface.inputs.iter().chain(&interface.outputs).any(is_meant);
    let codes = format!("each string as an int32_t code, which {name}_strings.h translates");
    let forms = [
        (has(|port| port.dtype == DType::String), &*codes),
        (has(|port| port.container.length.is_some()), "a tensor for each element of a sequence"),
        (
            has(|port| port.container.sequence && port.container.length.is_none()),
            "a sequence as a padded tensor and its shapes",
        ),
        (has(|port| port.container.optional), "a flag after each optional, which is 1 where it is present"),
    ];
    let forms: Vec<_> = forms.into_iter().filter_map(|(is_used, form)| is_used.then_some(form)).collect();
    format!("exported C has {}", forms.join(", and "))
}

/// Fails with the flags that would fix each symbolic size of an input.
fn require_fixed_inputs(model: &Model) -> Result<(), Error> {
    let mut inputs = model.marshalling.iter().flat_map(|marshalling| &marshalling.inputs);
    if let Some(input) = inputs.find(|input| input.container.sequence && input.container.length.is_none()) {
        return Err(Error::Input(format!(
            "exported C has fixed sizes, but input {:?} is a sequence of any length\n\
             help: give each element a shape, as in --shape '{name}[0]=2x3' --shape '{name}[1]=4x3'",
            input.name,
            name = input.name.escape_debug()
        )));
    }
    let mut open = Vec::new();
    for size in model.graph.inputs.iter().flat_map(|&input| &model.graph[input].ty.shape) {
        let name = size
            .as_symbol()
            .map(|symbol| format!("--dim {}=N", model.symbols[symbol.id as usize].name.escape_debug()));
        open.extend(name.filter(|name| !open.contains(name)));
    }
    match open.is_empty() {
        true => Ok(()),
        false => Err(Error::Input(format!(
            "exported C has fixed sizes, but the model's inputs have symbolic ones\n\
             help: give {}, or an input's whole shape with --shape INPUT=1x3x96x96",
            listed(open, 6, " ")
        ))),
    }
}

/// The interpreter's outputs for random inputs, or if it fails on those, for zeros.
fn known_answer(model: &Model, interface: &Interface) -> Result<Answer, String> {
    let random =
        seeded_inputs(interface, &Options::default(), &mut drop).map_err(|error| error.to_string())?;
    let zeros =
        random.iter().map(|like| tensor_of(like.dtype(), like.shape(), &vec![0.0; like.len()])).collect();
    let answer = |inputs: Vec<Tensor>| {
        let mut outputs =
            interpret_briefly(model, &inputs, MOST_ROUNDS).map_err(|error| error.to_string())?;
        outputs.truncate(interface.outputs.len());
        Ok(Answer { inputs, outputs, is_exact: !has_floats(&model.graph) })
    };
    answer(random).or_else(|_: String| answer(zeros))
}
