//! An artifact as one web page that needs no other file and has no script.

mod html;
mod memory;
mod speed;
mod timeline;

use std::iter::zip;
use std::path::Path;

use html::{Html, element, table, text, words};
use precast_artifact::{ArtifactFile, Declaration, Interface, Program, SymbolDecl, SymbolSource};
use precast_runtime::LoadError;
use precast_tensor::Size;
use timeline::{Timeline, Work};

use super::text::{bytes, count, names, shortened, time};
use super::{Inspection, Profile};
use crate::limits::Limits;
use crate::seeded::{note_idle_sizes, seeded_shapes};
use crate::{Error, Files, Options, Source};

/// Should a name from a model ever get through as markup, it could still load and run nothing.
const HEAD: &str = concat!(
    r#"<!doctype html><html lang="en"><meta charset="utf-8">"#,
    r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#,
    r#"<meta name="viewport" content="width=device-width, initial-scale=1"><style>"#,
    include_str!("page/style.css"),
    "</style>",
);

/// Writes the page of an artifact, at the sizes that `options` give to made-up inputs.
pub fn write_page(artifact: &Source, options: &Options, out: &Path) -> Result<(), Error> {
    let file = ArtifactFile::parse(artifact.bytes().clone()).map_err(LoadError::from)?;
    let unknown = || Error::Input("this release of precast knows none of the artifact's targets".into());
    let shown = Inspection::of(artifact)?.shown().ok_or_else(unknown)?;
    let programs = file.variant(shown, 1).and_then(|variant| variant.programs()).map_err(LoadError::from)?;
    if !artifact.is_compiled {
        note_idle_sizes(file.interface(), options);
    }
    let parts = file.interface().is_marshalled().then(|| Interface::of(&programs[0], Vec::new()));
    let (shapes, _) = seeded_shapes(parts.as_ref().unwrap_or(file.interface()), options);
    let fits = |(size, &given): (&Size, &usize)| size.fixed().is_none_or(|size| size == given as i64);
    let takes = |program: &&Program| {
        zip(&program.inputs, &shapes).all(|(port, shape)| zip(&port.shape, shape).all(fits))
    };
    let program = programs.iter().find(takes).unwrap_or(&programs[0]);
    let symbols = &symbols_for(program, &shapes);
    Page { source: artifact, file: &file, variant: (shown, program), symbols, measured: None }
        .write(options, out)
}

/// Writes the page of the artifact that was profiled, with each kernel's time against the device's limits.
pub fn write_measured_page(
    artifact: &Source,
    options: &Options,
    profile: &Profile,
    out: &Path,
) -> Result<(), Error> {
    let file = ArtifactFile::parse(artifact.bytes().clone()).map_err(LoadError::from)?;
    let changed = || Error::Input(format!("{} has changed since it was loaded", artifact.name()));
    let position =
        file.variants().iter().position(|variant| *variant == profile.variant).ok_or_else(changed)?;
    let variant = file.variant(position, 1).map_err(LoadError::from)?;
    let measured = Some((profile, Limits::measure(&profile.device, &variant.target, options)?));
    let programs = variant.programs().map_err(LoadError::from)?;
    let variant = (position, programs.get(profile.program).ok_or_else(changed)?);
    Page { source: artifact, file: &file, variant, symbols: &profile.symbols, measured }.write(options, out)
}

struct Page<'a> {
    source: &'a Source,
    file: &'a ArtifactFile,
    /// The position of the variant that is shown, and its program.
    variant: (usize, &'a Program),
    /// The value of each of that program's symbols.
    symbols: &'a [i64],
    measured: Option<(&'a Profile, Limits)>,
}

/// The symbols of a run on inputs of these shapes. Any that an input's value would give is 1.
fn symbols_for(program: &Program, shapes: &[Vec<usize>]) -> Vec<i64> {
    let given = |symbol: &SymbolDecl| i64::from(matches!(symbol.source, SymbolSource::Element { .. }));
    let mut symbols: Vec<_> = program.symbols.iter().map(given).collect();
    for (size, &value) in
        program.inputs.iter().zip(shapes).flat_map(|(port, shape)| port.shape.iter().zip(shape))
    {
        size.as_symbol().inspect(|symbol| symbols[symbol.id as usize] = value as i64);
    }
    symbols
}

impl Page<'_> {
    fn write(&self, options: &Options, out: &Path) -> Result<(), Error> {
        Files::new(self.source.path(), options).writing([out]).check()?;
        super::write(out, &self.render()?.into_string())
    }

    fn render(&self) -> Result<Html, Error> {
        let overflow = || Error::Input("the memory that the model needs overflows at these sizes".into());
        let timeline = Timeline::of(self.variant.1, self.symbols).ok_or_else(overflow)?;
        let name = self.source.name();
        let name = Path::new(&name).file_name().unwrap_or_default().display();
        let speed = self.measured.as_ref().map(|(profile, limits)| speed::section(profile, limits));
        Ok(Html::from_iter([
            Html::literal(HEAD),
            words("title", &name),
            words("h1", &name),
            self.overview(&timeline),
            self.ports(),
            memory(&timeline),
            speed.unwrap_or_default(),
            steps(&timeline),
            self.contents(),
        ]))
    }

    fn overview(&self, timeline: &Timeline) -> Html {
        let (variant, program) = (&self.file.variants()[self.variant.0], self.variant.1);
        let mut line = format!("The variant for {}", variant.name);
        if let Some((profile, _)) = &self.measured {
            let device = profile.device.attributes();
            let units = count(device.compute_units, "compute unit");
            line += &format!(", on {} ({}, {units})", device.name, device.description);
        }
        let mut joint = ", with";
        for (SymbolDecl { name, source }, value) in program.symbols.iter().zip(self.symbols) {
            if matches!(source, SymbolSource::Shape | SymbolSource::Element { .. }) {
                line += &format!("{joint} {name} = {value}");
                joint = ",";
            }
        }
        let figures =
            self.measured.iter().map(|(profile, _)| ("median run", time(profile.median()))).chain([
                ("weights", bytes(variant.constant_bytes as u64)),
                ("arena", bytes(timeline.arena_bytes as u64)),
                ("code", bytes(variant.code_bytes as u64)),
                ("kernels", program.entry_points.len().to_string()),
                ("steps", timeline.steps.len().to_string()),
            ]);
        let figures =
            figures.map(|(name, value)| element("div", &[], [words("dt", name), words("dd", value)]));
        Html::from_iter([words("p", line + "."), element("dl", &[], figures)])
    }

    fn ports(&self) -> Html {
        let row = |(role, port): (&str, &Declaration)| {
            (None, vec![text(role), text(&port.name), text(port.to_string())])
        };
        let interface = self.file.interface();
        let ports = interface.inputs.iter().map(|port| ("input", port));
        let ports = ports.chain(interface.outputs.iter().map(|port| ("output", port)));
        let count = interface.inputs.len() + interface.outputs.len();
        let ports = table(&["role", "name", "type"], ports.map(row));
        // A decoder has a hundred, which would push the plan off the screen.
        match count {
            ..=8 => ports,
            _ => element("details", &[], [words("summary", format!("{count} inputs and outputs")), ports]),
        }
    }

    fn contents(&self) -> Html {
        let variants = self.file.variants().into_iter().map(|variant| {
            let [code, weights] =
                [variant.code_bytes, variant.constant_bytes].map(|count| text(bytes(count as u64)));
            let system = text(variant.required_os().unwrap_or("any"));
            (None, vec![text(variant.name), code, weights, system])
        });
        let metadata = &self.file.interface().metadata;
        let entries = metadata.iter().map(|(key, value)| (None, vec![text(key), text(shortened(value))]));
        let metadata =
            (!metadata.is_empty()).then(|| [words("h2", "Metadata"), table(&["key", "value"], entries)]);
        let variants = [words("h2", "Variants"), table(&["target", ">code", ">weights", "system"], variants)];
        variants.into_iter().chain(metadata.into_iter().flatten()).collect()
    }
}

fn memory(timeline: &Timeline) -> Html {
    let mut account = match timeline.blocks.len() {
        0 => "No intermediate tensor lies in the arena.".to_owned(),
        _ => format!(
            "Each block is an intermediate tensor, at its place in the arena for as long as it is needed, and leads \
             to the step that begins it. At the fullest step, {} of the arena's {} are in use.",
            bytes(timeline.fullest_bytes() as u64),
            bytes(timeline.arena_bytes as u64),
        ),
    };
    if timeline.late > 0 {
        account += &format!(" Outside it are {} whose sizes are computed during the run.", timeline.late);
    }
    let drawing = if timeline.blocks.is_empty() { Html::default() } else { memory::draw(timeline) };
    Html::from_iter([
        words("h2", "Memory"),
        words("p", account),
        element("div", &[("class", &"wide")], [drawing]),
    ])
}

fn steps(timeline: &Timeline) -> Html {
    let row = |(n, Work { name, nodes: sources, flops, bytes: traffic, is_conditional }): (usize, &Work)| {
        let remark = is_conditional.then(|| words("small", " in a loop or a branch"));
        let cells = vec![
            text(n),
            [words("code", name)].into_iter().chain(remark).collect(),
            text(flops.map_or("?".to_owned(), |flops| format!("{:.3}", flops as f64 / 1e6))),
            text(traffic.map_or("?".to_owned(), bytes)),
            nodes(sources),
        ];
        (Some(format!("step-{n}")), cells)
    };
    let headings = [">step", "kernel", ">MFLOP", ">read and written", "nodes"];
    Html::from_iter([words("h2", "Steps"), table(&headings, (1..).zip(&timeline.steps).map(row))])
}

/// The first few, which open to show the rest.
fn nodes(nodes: &[String]) -> Html {
    const SHOWN: usize = 3;
    // One more name takes no more room than saying that there is one.
    let list = if nodes.len() <= SHOWN + 1 {
        text(nodes.join(", "))
    } else {
        element("details", &[], [words("summary", names(nodes, SHOWN)), text(nodes[SHOWN..].join(", "))])
    };
    element("div", &[("class", &"nodes")], [list])
}
