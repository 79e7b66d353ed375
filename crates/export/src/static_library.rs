//! Writes an artifact for CPUs as a folder that a program links, so that it needs no executable memory.
//!
//! The kernels go in as the machine code that the artifact has. As C, they would depend on flags
//! that a source file cannot set in clang: wrapping integers, no contraction, and optimisation itself.

mod image;

use std::collections::BTreeSet;
use std::fmt::Display;

use precast_artifact::{ALIGNMENT, Arch, Artifact, CodeFormat, STATIC_LIBRARY_VERSION, Variant};

use self::image::{Image, PAGE_BYTES};
use crate::folder::Contents;
use crate::sources::{fill, lines};
use crate::{Error, Folder, Options};

/// Code must reach its data within 2 GiB, and the rest of the program needs some of that.
const MOST_DATA_BYTES: u64 = 2_000_000_000;

const TEMPLATES: [(&str, &str); 4] = [
    ("@name@.c", include_str!("templates/static_library/model.c")),
    ("@name@.h", include_str!("templates/static_library/model.h")),
    ("CMakeLists.txt", include_str!("templates/static_library/CMakeLists.txt")),
    ("README.md", include_str!("templates/static_library/README.md")),
];

/// A static library that is yet to be given its model.
pub struct StaticLibrary<'a> {
    name: &'a str,
}

/// One variant's kernels.
struct Kernels<'a> {
    variant: &'a Variant,
    image: Image,
    /// The C name of the image, which those of its functions begin with.
    symbol: String,
}

impl<'a> StaticLibrary<'a> {
    /// One whose files and symbols begin with `name`, if that will do in C.
    pub fn named(name: &'a str) -> Result<Self, Error> {
        Options { name: Some(name.into()), ..Options::default() }.check()?;
        match name.to_lowercase().split('_').next() {
            Some("precast") => Err(Error::Option(format!(
                "--name {name:?} could clash with the names of precast's own C library; choose another"
            ))),
            _ => Ok(Self { name }),
        }
    }

    /// All the files, for an artifact whose variants are all for CPUs.
    pub fn folder(&self, artifact: &Artifact) -> Result<Folder, Error> {
        let name = self.name;
        let kernels = |(number, variant)| {
            Ok(Kernels { variant, image: Image::of(variant)?, symbol: format!("precast_{name}_{number}") })
        };
        let all: Vec<_> = artifact.variants.iter().enumerate().map(kernels).collect::<Result<_, Error>>()?;
        let variants = all.iter().map(Kernels::without_code).collect();
        let data = Artifact { interface: artifact.interface.clone(), variants };
        let (data_size, checksum) = data.length_and_checksum().map_err(Error::Invalid)?;

        let targets: Vec<_> = all.iter().map(|kernels| kernels.variant.target.to_string()).collect();
        let conditions: BTreeSet<_> = all.iter().map(Kernels::condition).collect();
        let for_each = |print: fn(&Kernels) -> String| -> String {
            all.iter()
                .map(|kernels| format!("#if {}\n{}#endif\n", kernels.condition(), print(kernels)))
                .collect()
        };
        let values: [(&str, &dyn Display); 10] = [
            ("targets", &targets.join(", ")),
            ("is_supported", &Vec::from_iter(conditions).join(" || ")),
            ("images", &format!("\n{}", for_each(|kernels| kernels.embedding()))),
            ("entries", &format!("\n{}", for_each(|kernels| kernels.entries()))),
            ("variants", &for_each(|kernels| kernels.row())),
            ("version", &STATIC_LIBRARY_VERSION),
            ("checksum", &format!("{checksum:#x}")),
            ("data_size", &data_size),
            ("most_data_size", &MOST_DATA_BYTES),
            ("alignment", &ALIGNMENT),
        ];
        let filled = |(path, text)| (fill(path, name, &[]), fill(text, name, &values).into());
        let mut files = Vec::from(TEMPLATES.map(filled));
        files.push((format!("{name}.c.precast"), Contents::Artifact(data)));
        for Kernels { variant, image, .. } in all {
            let target = &variant.target;
            files.push((format!("{name}.c.{target}.bin"), Contents::Bytes(image.bytes.into())));
            let sources = variant.sources.iter().map(|source| (&*source.name, &source.text));
            let library = (!variant.sources.is_empty()).then_some(("kernels.so", &variant.code));
            for (file, bytes) in sources.chain(library) {
                files.push((format!("debug/{target}/{file}"), Contents::Bytes(bytes.clone())));
            }
        }
        Ok(Folder { files })
    }
}

impl Kernels<'_> {
    /// The variant as the data has it, with the image's identifier in the place of its code.
    fn without_code(&self) -> Variant {
        let code = self.image.identifier().to_vec().into();
        Variant { code, format: CodeFormat::Linked, sources: Vec::new(), ..self.variant.clone() }
    }

    /// What holds in the preprocessor when it compiles for this architecture.
    fn condition(&self) -> &'static str {
        if self.variant.target.arch == Arch::Aarch64 { "defined __aarch64__" } else { "defined __x86_64__" }
    }

    fn embedding(&self) -> String {
        let (symbol, target) = (&self.symbol, &self.variant.target);
        let functions = lines(&self.image.functions, |(name, bytes)| {
            format!("FUNCTION({symbol}, {name}, {}, {});", bytes.start, bytes.end - bytes.start)
        });
        format!("EMBED({symbol}, CODE, {PAGE_BYTES}, \".{target}.bin\");\n{functions}")
    }

    /// The array ends in a null, since a model may have no kernel and C has no empty array.
    fn entries(&self) -> String {
        let (symbol, names) = (&self.symbol, &self.variant.program.entry_points);
        let entries = lines(names, |name| format!("ENTRY({symbol}, {name})"));
        let elements = lines(names, |name| format!("    call_{symbol}_{name},"));
        format!("{entries}static kernel *const kernels_of_{symbol}[] = {{\n{elements}    0,\n}};\n")
    }

    fn row(&self) -> String {
        let (symbol, count) = (&self.symbol, self.variant.program.entry_points.len());
        format!("    {{{symbol}, kernels_of_{symbol}, {count}}},\n")
    }
}
