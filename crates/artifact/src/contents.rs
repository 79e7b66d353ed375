//! What an artifact holds: the model's interface, and a variant for each target.

use std::fmt;

use bytes::Bytes;
use precast_tensor::{Container, DType, Quantisation, Tensor};
use serde::{Deserialize, Serialize};

use crate::{CodeFormat, KERNEL_ABI_VERSION, Port, Program, Target};

/// In the place of an operating system's name, for code that needs no particular one.
pub const NO_OS: &str = "none";

/// A compiled model, ready to be written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Artifact {
    /// What is the same for every variant.
    pub interface: Interface,
    /// The model compiled for each target.
    pub variants: Vec<Variant>,
}

/// What a model says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// The model's own keys and values.
    pub metadata: Vec<(String, String)>,
    /// The inputs, in the model's order.
    pub inputs: Vec<Declaration>,
    /// The outputs, in the model's order.
    pub outputs: Vec<Declaration>,
    /// The model's inputs that were made constants, and so are not among `inputs`, in its order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<FixedInput>,
    /// The names of the model's inputs that have an initialiser, which was folded in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub initialisers: Vec<String>,
    /// The strings that the model knows, by the codes that kernels have for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strings: Vec<String>,
}

impl Interface {
    /// The interface that shows a program's ports as they are.
    pub fn of(program: &Program, metadata: Vec<(String, String)>) -> Self {
        let declare = |port: &Port| {
            let extent = |size: &precast_tensor::Size| match size.fixed().map(usize::try_from) {
                Some(Ok(size)) => Extent::Fixed(size),
                _ => Extent::Named(program.spell(size)),
            };
            let shape = port.shape.iter().map(extent).collect();
            Declaration { shape, ..Declaration::scalar(port.name.clone(), port.dtype) }
        };
        let [inputs, outputs] =
            [&program.inputs, &program.outputs].map(|ports| ports.iter().map(declare).collect());
        Self { metadata, inputs, outputs, ..Self::default() }
    }

    /// Why a run cannot give the input of this name, if that is one of `initialisers`.
    pub fn refuse_initialiser(&self, name: &str) -> Option<String> {
        self.initialisers.iter().any(|own| own == name).then(|| {
            format!(
                "input {name:?} is an initialiser, whose value was compiled in; \
                 run the model and not its artifact, or compile it with --feed {name}"
            )
        })
    }
}

/// An input or output, as users are shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    /// Its name in the model.
    pub name: String,
    /// Another name that runs accept for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// Its element type.
    #[serde(rename = "type")]
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<Extent>,
    /// What its integers stand for, if the model says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantisation: Option<Quantisation>,
    /// Whether it is a sequence or an optional. The type and the shape are then those of its tensors.
    #[serde(default, skip_serializing_if = "Container::is_none")]
    pub container: Container,
}

impl Declaration {
    /// That of a tensor of rank 0, of which nothing else is said.
    pub fn scalar(name: String, dtype: DType) -> Self {
        Self {
            name,
            alias: None,
            dtype,
            shape: Vec::new(),
            quantisation: None,
            container: Container::default(),
        }
    }

    /// Whether it is a tensor of numbers, and so a port of the program as it is.
    pub fn is_plain(&self) -> bool {
        self.dtype.is_number() && self.container.is_none()
    }

    /// Whether a tensor of this shape has its rank and its fixed sizes.
    pub fn allows(&self, shape: &[usize]) -> bool {
        let allows =
            |(extent, size): (&Extent, &usize)| !matches!(extent, Extent::Fixed(fixed) if fixed != size);
        self.shape.len() == shape.len() && self.shape.iter().zip(shape).all(allows)
    }
}

/// The type and shape: `f32[batch, 3]`.
impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape: Vec<_> = self.shape.iter().map(Extent::to_string).collect();
        write!(f, "{}{}[{}]", self.container, self.dtype, shape.join(", "))
    }
}

/// Enough of an input that was made a constant to tell whether a caller repeats its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixedInput {
    /// Its name in the model.
    pub name: String,
    /// Its place among the model's inputs.
    pub position: usize,
    /// Its element type.
    #[serde(rename = "type")]
    pub dtype: DType,
    shape: Vec<usize>,
    checksum: u64,
}

impl FixedInput {
    /// The record of an input fixed at `value`.
    pub fn new(name: String, position: usize, value: &Tensor) -> Self {
        let checksum = twox_hash::XxHash3_64::oneshot(value.bytes());
        Self { name, position, dtype: value.dtype(), shape: value.shape().into(), checksum }
    }

    /// Whether it was fixed at `value`.
    pub fn holds(&self, value: &Tensor) -> bool {
        *self == Self::new(self.name.clone(), self.position, value)
    }
}

/// The declared size of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Extent {
    /// The same in every run.
    Fixed(usize),
    /// A name, or an expression over names.
    Named(String),
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

/// A model compiled for one target.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    /// The machine that its code needs.
    pub target: Target,
    /// [`NO_OS`], or the one system whose conventions its code for a CPU keeps to, as
    /// [`std::env::consts::OS`] spells it.
    pub os: String,
    /// Its kernels.
    pub code: Bytes,
    /// The form of the code.
    pub format: CodeFormat,
    /// The version of the kernel ABI that the code keeps to.
    pub abi: u32,
    /// The files that the code's debug information refers to, and none where it has none.
    pub sources: Vec<Source>,
    /// Its buffers and steps.
    pub program: Program,
    /// The programs that a run goes on to, in order, when those before refuse its sizes.
    pub fallbacks: Vec<Fallback>,
    /// The bytes of each constant, by number.
    pub constants: Vec<Bytes>,
}

impl Variant {
    /// A variant for any operating system, with no debug information.
    pub fn new(target: Target, code: Bytes, program: Program, constants: Vec<Bytes>) -> Self {
        Self {
            os: NO_OS.to_owned(),
            format: target.code_format(),
            abi: KERNEL_ABI_VERSION,
            target,
            code,
            sources: Vec::new(),
            program,
            fallbacks: Vec::new(),
            constants,
        }
    }
}

/// A program as a file holds it. Most runs need no fallback, so one is not parsed until a run does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback(pub(crate) Bytes);

impl Fallback {
    /// The stored form of `program`.
    pub fn new(program: &Program) -> Self {
        Self(serde_json::to_vec(program).expect("a program is plain data").into())
    }
}

/// A generated source file, kept for debuggers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// Its name, with no folder.
    pub name: String,
    /// Its text.
    pub text: Bytes,
}
