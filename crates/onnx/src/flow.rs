//! Carries items, which need not be tensors, through the builder's branches and loops.
//!
//! An item crosses as a few values, in a form that must suit both arms, or every round. Forms start
//! as specific as they can be; when a body shows that one is too specific, it is built again.

use precast_graph::{Builder, Error, Value, bail, ensure};
use precast_tensor::{DType, Size};

use crate::error::Result;
use crate::node::Item;
use crate::sequence::{Layout, Sequence, Stack};

#[derive(Clone, PartialEq)]
enum Form {
    /// The type and the rank are those of its placeholder, where it is held by an optional.
    Tensor(DType, usize),
    Absent,
    Strings(Box<Form>),
    /// Whether it is present, and then what it holds.
    Optional(Box<Form>),
    /// So many values, or if the length varies, the two of a stack.
    Sequence {
        length: Option<usize>,
        layout: Option<Layout>,
    },
}

/// Why a body was given up.
enum Stop {
    Failed(Error),
    /// What it was built to assume has been corrected.
    Again,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Failed(error)
    }
}

impl Form {
    /// The form of an item, in words that hold where only the first `symbols` symbols exist.
    fn of(g: &Builder, item: &Item, symbols: usize) -> Result<Form> {
        Ok(match item {
            Item::Tensor(value) => Form::Tensor(g.dtype(*value), g.rank(*value)),
            Item::Strings(codes) => Form::Strings(Form::of(g, codes, symbols)?.into()),
            Item::Optional(_, held) => Form::Optional(Form::of(g, held, symbols)?.into()),
            Item::Absent => Form::Absent,
            Item::Sequence(sequence) => {
                let mut layout = sequence.layout(g)?;
                for size in layout.iter_mut().flat_map(|layout| &mut layout.sizes) {
                    let mut is_outer = true;
                    size.iter().for_each(|size| {
                        size.for_each_symbol(&mut |s| is_outer &= (s.id as usize) < symbols)
                    });
                    size.take_if(|_| !is_outer);
                }
                let length = if let Sequence::List(values) = sequence { Some(values.len()) } else { None };
                Form::Sequence { length, layout }
            }
        })
    }

    fn join(self, other: Form) -> Result<Form> {
        Ok(match (self, other) {
            (form @ Form::Tensor(..), Form::Tensor(..)) | (form @ Form::Absent, Form::Absent) => form,
            (Form::Sequence { length, layout }, Form::Sequence { length: other_length, layout: other }) => {
                Form::Sequence {
                    length: length.filter(|_| length == other_length),
                    layout: Layout::join(layout, other)?,
                }
            }
            (Form::Strings(a), Form::Strings(b)) => Form::Strings(a.join(*b)?.into()),
            (form, Form::Absent) | (Form::Absent, form) => Form::Optional(form.held().or_empty().into()),
            (a @ Form::Optional(_), b) | (a, b @ Form::Optional(_)) => {
                Form::Optional(a.held().join(b.held())?.into())
            }
            _ => bail!("whether a value is a tensor or a sequence, of strings or of numbers, must not vary"),
        })
    }

    fn held(self) -> Form {
        if let Form::Optional(held) = self { *held } else { self }
    }

    /// A form that also suits the [placeholder](Self::placeholder).
    fn or_empty(self) -> Form {
        match self {
            Form::Sequence { length, layout } => {
                Form::Sequence { length: length.filter(|&length| length == 0), layout }
            }
            Form::Strings(codes) => Form::Strings(codes.or_empty().into()),
            form => form,
        }
    }

    /// What an empty optional carries in the place of an item of this form.
    fn placeholder(&self, g: &mut Builder) -> Result<Item> {
        Ok(match self {
            Form::Tensor(dtype, rank) => Item::Tensor(g.full(*dtype, &vec![0.into(); *rank], 0)?),
            Form::Strings(codes) => Item::Strings(codes.placeholder(g)?.into()),
            _ => Item::Sequence(Sequence::List([].into())),
        })
    }

    /// Appends the values that stand for an item that this form suits.
    fn flatten(&self, g: &mut Builder, item: &Item, values: &mut Vec<Value>) -> Result<()> {
        match (self, item) {
            (Form::Optional(form), _) => {
                let (is_present, held) = match item {
                    Item::Optional(is_present, held) => (is_present.clone(), (**held).clone()),
                    Item::Absent => (0.into(), form.placeholder(g)?),
                    _ => (1.into(), item.clone()),
                };
                values.push(g.size_value(is_present));
                form.flatten(g, &held, values)?;
            }
            (Form::Strings(form), Item::Strings(codes)) => form.flatten(g, codes, values)?,
            (Form::Sequence { length: None, layout: Some(layout) }, Item::Sequence(sequence)) => {
                let stack = sequence.stacked(g, layout)?;
                values.extend([stack.data, stack.shapes]);
            }
            (_, Item::Sequence(Sequence::List(elements))) => values.extend(elements.iter()),
            (_, Item::Tensor(value)) => values.push(*value),
            _ => {}
        }
        Ok(())
    }

    /// The item that the first of `values` stand for, which are taken from it.
    fn rebuild(&self, g: &mut Builder, values: &mut &[Value]) -> Result<Item> {
        let mut take = |count| values.split_off(..count).expect("the values were made for the form");
        Ok(match self {
            Form::Tensor(..) => Item::Tensor(take(1)[0]),
            Form::Absent => Item::Absent,
            Form::Strings(codes) => Item::Strings(codes.rebuild(g, values)?.into()),
            Form::Optional(held) => Item::Optional(g.size(take(1)[0])?, held.rebuild(g, values)?.into()),
            Form::Sequence { length: None, layout: Some(layout) } => {
                // The data and the shapes have each been given a length of its own.
                let (data, shapes) = (take(1)[0], take(1)[0]);
                let shape = [g.axis_size(data, 0)?, layout.sizes.len().into()];
                let shapes = g.respell(shapes, &shape, "a sequence has two lengths")?;
                Item::Sequence(Sequence::Stack(Stack { data, shapes, layout: layout.clone() }))
            }
            Form::Sequence { length, .. } => Item::Sequence(Sequence::List(take(length.unwrap_or(0)).into())),
        })
    }
}

/// The forms of the items that cross one branch or loop.
struct Crossing {
    forms: Option<Vec<Form>>,
    /// How many symbols there are outside the bodies.
    symbols: usize,
}

impl Crossing {
    fn new(g: &Builder) -> Self {
        Self { forms: None, symbols: g.symbol_count() }
    }

    /// The values that stand for some items.
    fn flatten(&mut self, g: &mut Builder, items: &[Item]) -> Result<Vec<Value>, Stop> {
        let own = items.iter().map(|item| Form::of(g, item, self.symbols)).collect::<Result<Vec<_>>>()?;
        let forms = self.forms.get_or_insert_with(|| own.clone());
        ensure!(
            forms.len() == own.len(),
            "a body gives {} values where {} are needed",
            own.len(),
            forms.len()
        );
        let joined = forms.iter().cloned().zip(own).map(|(a, b)| a.join(b)).collect::<Result<Vec<_>>>()?;
        if joined != *forms {
            *forms = joined;
            return Err(Stop::Again);
        }
        let mut values = Vec::new();
        for (item, form) in items.iter().zip(joined) {
            form.flatten(g, item, &mut values)?;
        }
        Ok(values)
    }

    /// The items that the first of `values` stand for, followed by the rest as tensors.
    fn rebuild(&self, g: &mut Builder, mut values: &[Value]) -> Result<Vec<Item>> {
        let forms = self.forms.iter().flatten();
        let items = forms.map(|form| form.rebuild(g, &mut values)).collect::<Result<Vec<_>>>()?;
        Ok(items.into_iter().chain(values.iter().copied().map(Item::Tensor)).collect())
    }
}

/// The results of `arm(true)` where `condition` is 1, and of `arm(false)` where it is 0.
///
/// An arm may be meant for other shapes than those at hand, and make no sense for these. That is an
/// error only in a run that takes it.
pub(crate) fn branch(
    g: &mut Builder,
    condition: Size,
    arm: impl Fn(&mut Builder, bool) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    if let Some(known) = condition.fixed() {
        return arm(g, known != 0);
    }
    let mut crossing = Crossing::new(g);
    loop {
        let mut failed = None;
        let built = g.branch(condition.clone(), |g, taken| {
            let items = arm(g, taken).inspect_err(|_| failed = Some(taken))?;
            crossing.flatten(g, &items)
        });
        match (built, failed) {
            (Ok(values), _) => return crossing.rebuild(g, &values),
            (Err(Stop::Again), _) => {}
            (Err(Stop::Failed(Error::Invalid(message))), Some(failed)) => {
                g.require_equal(&condition, i64::from(!failed), &message)?;
                return arm(g, !failed);
            }
            (Err(Stop::Failed(error)), _) => return Err(error),
        }
    }
}

/// What one round of a loop gives.
pub(crate) struct Round {
    /// Whether to go on, if the loop has a condition.
    pub condition: Option<Value>,
    pub carried: Vec<Item>,
    /// Values to stack.
    pub kept: Vec<Value>,
}

/// Runs `round(counter, carried)` up to `trips` times, while `condition` and then each round's
/// condition hold. The results are the last carried items, and then the stacks.
pub(crate) fn repeat(
    g: &mut Builder,
    trips: &Size,
    condition: Option<Value>,
    initial: &[Item],
    round: impl Fn(&mut Builder, &Size, Vec<Item>) -> Result<Round>,
) -> Result<Vec<Item>> {
    let is_true = |g: &Builder, flag| g.splat(flag).is_some_and(|flag| flag.bytes()[0] != 0);
    // Exporters give a counted loop a condition that is always true. It is dropped where it is.
    let mut conditional = condition.is_some_and(|condition| !is_true(g, condition));
    let mut crossing = Crossing::new(g);
    loop {
        let (flags, first) = (usize::from(conditional), condition.filter(|_| conditional));
        let built = crossing.flatten(g, initial).and_then(|values| {
            let first = first.map(|flag| scalar_flag(g, flag)).transpose()?;
            let values: Vec<_> = first.into_iter().chain(values).collect();
            g.repeat(trips.clone(), conditional, &values, |g, counter, values| {
                let carried = crossing.rebuild(g, &values[flags..])?;
                let Round { condition: next, carried, kept } = round(g, counter, carried)?;
                let next =
                    next.filter(|_| condition.is_some()).map(|flag| scalar_flag(g, flag)).transpose()?;
                if !conditional && next.is_some_and(|next| !is_true(g, next)) {
                    conditional = true;
                    return Err(Stop::Again);
                }
                let carried = crossing.flatten(g, &carried)?;
                Ok(next.filter(|_| conditional).into_iter().chain(carried).chain(kept).collect())
            })
        });
        match built {
            Ok(values) => return crossing.rebuild(g, &values[flags..]),
            Err(Stop::Again) => {}
            Err(Stop::Failed(error)) => return Err(error),
        }
    }
}

/// A condition as a `bool` scalar.
pub(crate) fn scalar_flag(g: &mut Builder, flag: Value) -> Result<Value> {
    ensure!(g.dtype(flag) == DType::Bool, "a condition must be a bool, and this one is {}", g.ty(flag));
    g.reshape(flag, &[])
}

/// Runs `step(time, carried)` for each time, as [`Builder::repeat`] does. One step needs no loop.
pub(crate) fn each_step(
    g: &mut Builder,
    steps: Size,
    initial: &[Value],
    mut step: impl FnMut(&mut Builder, &Size, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if !steps.is(1) {
        return g.repeat(steps, false, initial, step);
    }
    let mut results = step(g, &0.into(), initial)?;
    for kept in &mut results[initial.len()..] {
        *kept = g.unsqueeze(*kept, 0)?;
    }
    Ok(results)
}
