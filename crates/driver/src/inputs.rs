//! Gives each input of a model its tensor, from tensors as people store and name them.

use precast_artifact::{Declaration, Extent, FixedInput, Interface};
use precast_graph::{integer_tensor, integers, tensor_of, to_f64};
use precast_tensor::file::Stored;
use precast_tensor::{DType, Tensor};

use crate::Error;

/// How many names a message lists before it only counts.
const LISTED: usize = 12;

/// The tensor for each of the interface's inputs. Those in `named` take the place of the set's.
/// `note` hears of each conversion.
pub fn match_inputs(
    interface: &Interface,
    set: Vec<Stored>,
    named: Vec<Stored>,
    note: &mut dyn FnMut(String),
) -> Result<Vec<Tensor>, Error> {
    let mut slots: Vec<_> = interface.inputs.iter().map(Slot::Free).collect();
    for fixed in &interface.fixed {
        slots.insert(fixed.position.min(slots.len()), Slot::Fixed(fixed));
    }
    let (mut given, mut problems) = (vec![None; slots.len()], Vec::new());
    for group in [set, named] {
        let places: Vec<_> = group.iter().map(|stored| place(stored, group.len(), &slots)).collect();
        for (n, Stored { name, tensor, .. }) in group.into_iter().enumerate() {
            match places[n] {
                Some(at) if places[..n].contains(&Some(at)) => {
                    problems.push(format!("input {:?} is given twice", slots[at].name()));
                }
                Some(at) => given[at] = Some(tensor),
                None => problems.push(unknown(name.as_deref())),
            }
        }
    }

    let mut tensors = Vec::new();
    for (slot, tensor) in slots.iter().zip(given) {
        let outcome = match (slot, tensor) {
            (Slot::Free(declared), Some(tensor)) => fit(declared, tensor, note).map(|fit| tensors.push(fit)),
            (Slot::Free(declared), None) => Err(format!("input {:?} is missing", declared.name)),
            (Slot::Fixed(fixed), Some(tensor)) => agree(fixed, tensor),
            (Slot::Fixed(_), None) => Ok(()),
        };
        problems.extend(outcome.err());
    }
    if problems.is_empty() {
        return Ok(tensors);
    }
    let takes = interface.inputs.iter().map(|input| format!("{:?}: {input}", input.name)).collect();
    let takes = if interface.inputs.is_empty() {
        " no inputs".into()
    } else {
        format!("\n  {}", list(takes, "\n  "))
    };
    Err(Error::Input(format!("{}\nhelp: the model takes{takes}", list(problems, "\n       "))))
}

/// An input as the source model lists it.
enum Slot<'a> {
    Free(&'a Declaration),
    Fixed(&'a FixedInput),
}

impl Slot<'_> {
    fn name(&self) -> &str {
        match self {
            Self::Free(declared) => &declared.name,
            Self::Fixed(fixed) => &fixed.name,
        }
    }
}

/// The slot of one tensor in a group of `count`.
fn place(stored: &Stored, count: usize, slots: &[Slot]) -> Option<usize> {
    if let Some(at) = slots.iter().position(|slot| Some(slot.name()) == stored.name.as_deref()) {
        return Some(at);
    }
    let free: Vec<_> = (0..slots.len()).filter(|&at| matches!(slots[at], Slot::Free(_))).collect();
    match (stored.position, stored.name.as_deref(), &free[..]) {
        // Positions count the fixed inputs only in a set that repeats them.
        (Some(position), ..) if count <= free.len() && position < count => Some(free[position]),
        (Some(position), ..) => (position < slots.len()).then_some(position),
        // `savez(file, x)` calls its argument `arr_0`. With several inputs the order would be a guess.
        (None, None | Some("arr_0"), &[only]) if count == 1 => Some(only),
        _ => None,
    }
}

fn unknown(name: Option<&str>) -> String {
    match name {
        None => "a tensor has no name, and it is not clear which input it is for; use -i INPUT=FILE".into(),
        Some(name) if name.starts_with("arr_") => {
            format!(
                "there is no input called {name:?}; name the arrays, as in `numpy.savez(file, INPUT=array)`"
            )
        }
        Some(name) => format!("there is no input called {name:?}"),
    }
}

fn list(mut lines: Vec<String>, separator: &str) -> String {
    if lines.len() > LISTED {
        let more = lines.split_off(LISTED - 1).len();
        lines.push(format!("and {more} more"));
    }
    lines.join(separator)
}

fn agree(fixed: &FixedInput, tensor: Tensor) -> Result<(), String> {
    match convert(&tensor, fixed.dtype).is_ok_and(|tensor| fixed.holds(&tensor)) {
        true => Ok(()),
        false => Err(format!(
            "input {:?} was fixed by --const, and now has another value; leave it out, or compile for this one",
            fixed.name
        )),
    }
}

/// `tensor` in the declared type, if it has the declared shape.
fn fit(declared: &Declaration, tensor: Tensor, note: &mut dyn FnMut(String)) -> Result<Tensor, String> {
    let name = &declared.name;
    let misfit = |why: String| format!("input {name:?} is {}, but must be {declared}{why}", type_of(&tensor));
    if !fits(&declared.shape, tensor.shape()) {
        return Err(misfit(
            shape_hint(&declared.shape, tensor.shape()).map_or(String::new(), |hint| format!("; {hint}")),
        ));
    }
    let converted = convert(&tensor, declared.dtype).map_err(|why| misfit(format!("; {why}")))?;
    if tensor.dtype() != declared.dtype {
        note(format!("converted input {name:?} from {} to {}", tensor.dtype(), declared.dtype));
    }
    Ok(converted)
}

/// The type and shape: `f32[1, 3]`.
pub fn type_of(tensor: &Tensor) -> String {
    format!("{}{:?}", tensor.dtype(), tensor.shape())
}

fn fits(declared: &[Extent], shape: &[usize]) -> bool {
    let allows = |(extent, size): (&Extent, &usize)| !matches!(extent, Extent::Fixed(fixed) if fixed != size);
    declared.len() == shape.len() && declared.iter().zip(shape).all(allows)
}

/// The usual slip that would explain a shape. It is never mended unasked: two axes of equal size
/// could be swapped with nothing to show for it.
fn shape_hint(declared: &[Extent], shape: &[usize]) -> Option<&'static str> {
    let batched = [&[1], shape].concat();
    let fits_transposed = |shape: &[usize], order: [usize; 4]| {
        shape.len() == 4 && fits(declared, &order.map(|axis| shape[axis]))
    };
    [
        (fits(declared, &batched), "if the batch axis is missing, add it with `x[None]`"),
        (
            shape.strip_prefix(&[1]).is_some_and(|rest| fits(declared, rest)),
            "drop the first axis with `x[0]`",
        ),
        (fits_transposed(shape, [0, 3, 1, 2]), "if it is NHWC, make it NCHW with `x.transpose(0, 3, 1, 2)`"),
        (fits_transposed(shape, [0, 2, 3, 1]), "if it is NCHW, make it NHWC with `x.transpose(0, 2, 3, 1)`"),
        (fits_transposed(&batched, [0, 3, 1, 2]), "if it is one HWC image, use `x.transpose(2, 0, 1)[None]`"),
    ]
    .into_iter()
    .find_map(|(applies, hint)| applies.then_some(hint))
}

/// `tensor` as another width of the same kind of number, if every value fits.
pub(crate) fn convert(tensor: &Tensor, to: DType) -> Result<Tensor, String> {
    let (from, shape) = (tensor.dtype(), tensor.shape().to_vec());
    let too_large = |value: String| Err(format!("it holds {value}, which does not fit in {to}"));
    match (from.is_float(), to.is_float()) {
        _ if from == to => Ok(tensor.clone()),
        (true, true) if to.bits() >= 16 => {
            let values = to_f64(tensor);
            let converted = tensor_of(to, shape, &values);
            let overflow =
                values.into_iter().zip(to_f64(&converted)).find(|(a, b)| a.is_finite() && !b.is_finite());
            overflow.map_or(Ok(converted), |(value, _)| too_large(format!("{value:e}")))
        }
        (false, false) => {
            let (values, (least, greatest)) = (integers(tensor), to.integer_range().unwrap_or((0, 1)));
            match values.iter().find(|value| !(least..=greatest).contains(value)) {
                Some(value) => too_large(value.to_string()),
                None => Ok(integer_tensor(to, shape, values.into_iter())),
            }
        }
        (false, true) => Err("convert it with `astype`, and scale it as the model was trained".into()),
        (true, _) => Err("convert it with `astype`, rounding or quantising as the model expects".into()),
    }
}
