//! The table of instructions, and those that move data or control.

use super::kernel::{Action, Memory, Preset, Semantics, Space, Transfer};
use super::scope::Symbol;
use super::statement::{Statement, unknown_form};
use super::syntax::{Operand, Result};
use super::types::{B32, Type, U32};
use super::{arithmetic, collectives, conversions, matrix};
use crate::float::flush;
use crate::registers::{Row, Value, compute, map};

/// Adds a statement to its kernel. For a branch it gives the label, which may be yet to come.
pub fn decode<'a>(mut statement: Statement<'a, '_>) -> Result<Option<&'a str>> {
    let (s, mut label) = (&mut statement, None);
    match s.name {
        "mov" => conversions::copy(s),
        "cvt" => conversions::convert(s),
        "cvta" => conversions::convert_address(s),
        "setp" => arithmetic::compare(s),
        "selp" => arithmetic::select(s),
        "ld" => load(s),
        "st" => store(s),
        "atom" | "red" => atomic(s),
        "fence" | "membar" => fence(s),
        "cp" => copy_asynchronously(s),
        "prefetch" => prefetch(s),
        "bar" | "barrier" => collectives::barrier(s),
        "shfl" => collectives::shuffle(s),
        "vote" => collectives::vote(s),
        "redux" => collectives::reduce(s),
        "ldmatrix" => matrix::load(s),
        "mma" => matrix::multiply_add(s),
        "griddepcontrol" => {
            s.needs(78, 90)?;
            let action = if s.flag("launch_dependents") {
                Action::LaunchDependents
            } else {
                s.require("wait").map(|()| Action::WaitForPrerequisites)?
            };
            s.emit(action)
        }
        "bra" => {
            s.flag("uni");
            let Operand::Name(name) = s.operand()? else { return unknown_form() };
            label = Some(name);
            s.emit(Action::Branch(0))
        }
        "ret" | "exit" => {
            s.flag("uni");
            s.emit(Action::Exit)
        }
        "trap" => s.emit(Action::Trap),
        _ => arithmetic::decode(s),
    }?;
    match (s.modifiers.first(), s.peek()) {
        (Some(modifier), _) => Err(format!("the test driver does not take .{modifier} here")),
        (_, Some(_)) => Err("it has too many operands".to_owned()),
        _ => Ok(label),
    }
}

fn emit(s: &mut Statement<'_, '_>, memory: Memory) -> Result {
    s.emit(Action::Memory(Box::new(memory)))
}

/// Takes the modifiers that only steer the caches.
fn cache_hints(s: &mut Statement<'_, '_>) -> Result {
    s.one_of(&["ca", "cg", "cs", "lu", "cv", "wb", "wt"]);
    if s.one_of(&["L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate"]).is_some() {
        s.needs(74, 70)?;
    }
    s.choice(&[("L2::64B", 75), ("L2::128B", 75), ("L2::256B", 80)])
        .map_or(Ok(()), |target| s.needs(74, target))
}

/// The semantics that are written, if any are. A scope of one block does not order accesses among blocks.
fn semantics(s: &mut Statement<'_, '_>) -> Option<Semantics> {
    let order = s.one_of(&["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"]);
    let is_wide = !matches!(s.one_of(&["cta", "gpu", "gl", "sys"]), Some("cta"));
    order.map(|order| Semantics::Strong {
        acquires: is_wide && matches!(order, "acquire" | "acq_rel" | "sc"),
        releases: is_wide && matches!(order, "release" | "acq_rel" | "sc"),
    })
}

/// The type and the number of a load's or a store's elements.
fn shape(s: &mut Statement<'_, '_>) -> Result<(Type, usize)> {
    cache_hints(s)?;
    let (element, count) = (s.kind()?, s.choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1));
    let is_storable =
        !element.is_float() && element != Type::Pred || matches!(element, Type::F32 | Type::F64);
    if is_storable && element.bytes() * count <= 16 { Ok((element, count)) } else { unknown_form() }
}

fn load(s: &mut Statement<'_, '_>) -> Result {
    let (space, (element, count)) = (s.space(), shape(s)?);
    let weak = if space == Space::Global && s.flag("nc") { Semantics::NonCoherent } else { Semantics::Weak };
    let semantics = semantics(s).unwrap_or(weak);
    let mut rows = Vec::new();
    for operand in s.elements(count)? {
        rows.push(s.register(&operand, element, true).map(|(row, kind)| (row, kind.is_wide()))?);
    }
    if space == Space::Parameter {
        return load_parameter(s, element, &rows);
    }
    let address = s.address(space)?;
    emit(s, Memory::Load(Transfer { address, element, rows, semantics }))
}

/// Parameters are the same for a whole launch, so they are put in rows when it starts.
fn load_parameter(s: &mut Statement<'_, '_>, element: Type, rows: &[(Row, bool)]) -> Result {
    let Operand::Address(base, offset) = s.operand()? else { return unknown_form() };
    let Operand::Name(name) = *base else { return unknown_form() };
    let Symbol::Variable(variable, Preset::Constant(start)) = s.scope.find(name)? else {
        return unknown_form();
    };
    let (offset, bytes) = (offset as usize, element.bytes() * rows.len());
    let is_within =
        variable.space == Space::Parameter && Some(offset.saturating_add(bytes)) <= variable.bytes;
    if !is_within || !(start as usize + offset).is_multiple_of(bytes) {
        return Err(format!("it is misaligned, or outside the parameter `{name}`"));
    }
    for (index, &(row, is_wide)) in rows.iter().enumerate() {
        let preset =
            s.scope.preset(element, Preset::Parameter(start as usize + offset + index * element.bytes()));
        s.compute(conversions::on_bits((row, is_wide), (preset, element.is_wide()), element.extender()))?;
    }
    Ok(())
}

fn store(s: &mut Statement<'_, '_>) -> Result {
    let (space, (element, count), semantics) =
        (s.space(), shape(s)?, semantics(s).unwrap_or(Semantics::Weak));
    if space == Space::Parameter {
        return unknown_form();
    }
    let (address, mut rows) = (s.address(space)?, Vec::new());
    for operand in s.elements(count)? {
        rows.push((s.value(&operand, element, true)?, element.is_wide()));
    }
    emit(s, Memory::Store(Transfer { address, element, rows, semantics }))
}

fn atomic(s: &mut Statement<'_, '_>) -> Result {
    let (space, element) = (s.space(), s.kind()?);
    let semantics = semantics(s).unwrap_or(Semantics::Strong { acquires: false, releases: false });
    let name = s.one_of(&["add", "min", "max", "inc", "and", "or", "xor", "exch", "cas"]);
    let (extend, sign) = (element.extender(), u64::from(element.is_signed()) << 63);
    let rank = move |bits| extend(bits) ^ sign;
    let single = |bits| flush(f32::decode(bits));
    let combine: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync> = match (name, element) {
        _ if element.bits() < 32 || matches!(space, Space::Local | Space::Parameter) => {
            return unknown_form();
        }
        (Some("add"), Type::F32) => Box::new(move |old, b, _| flush(single(old) + single(b)).encode()),
        (Some("add"), Type::F64) => Box::new(|old, b, _| (f64::decode(old) + f64::decode(b)).encode()),
        (Some("add"), Type::Unsigned(_) | Type::Signed(32)) => Box::new(|old, b, _| old.wrapping_add(b)),
        (Some("min"), _) if element.is_integer() => Box::new(move |old, b, _| rank(old).min(rank(b)) ^ sign),
        (Some("max"), _) if element.is_integer() => Box::new(move |old, b, _| rank(old).max(rank(b)) ^ sign),
        (Some("inc"), U32) => Box::new(|old, b, _| if old >= b { 0 } else { old + 1 }),
        (Some("and"), Type::Bits(_)) => Box::new(|old, b, _| old & b),
        (Some("or"), Type::Bits(_)) => Box::new(|old, b, _| old | b),
        (Some("xor"), Type::Bits(_)) => Box::new(|old, b, _| old ^ b),
        (Some("exch"), Type::Bits(_)) => Box::new(|_, b, _| b),
        (Some("cas"), Type::Bits(_)) => Box::new(|old, b, c| if old == b { c } else { old }),
        _ => return unknown_form(),
    };
    let result = if s.name == "atom" { s.destination(element)? } else { s.scope.new_row(element) };
    let (address, b) = (s.address(space)?, s.source(element)?);
    let operands = [b, if name == Some("cas") { s.source(element)? } else { b }];
    let transfer = Transfer { address, element, rows: vec![(result, element.is_wide())], semantics };
    emit(s, Memory::Atomic { transfer, operands, combine })
}

fn fence(s: &mut Statement<'_, '_>) -> Result {
    s.one_of(&["sc", "acq_rel"]);
    match s.one_of(&["cta", "gpu", "gl", "sys"]) {
        Some("cta") => Ok(()),
        Some(_) => emit(s, Memory::Fence),
        None => unknown_form(),
    }
}

/// A prefetch has no effect, and no address makes it fault.
fn prefetch(s: &mut Statement<'_, '_>) -> Result {
    let (space, Some(_)) = (s.space(), s.one_of(&["L1", "L2", "L2::evict_last", "L2::evict_normal"])) else {
        return unknown_form();
    };
    s.address(space).map(drop)
}

fn copy_asynchronously(s: &mut Statement<'_, '_>) -> Result {
    s.require("async")?;
    s.needs(70, 80)?;
    if s.flag("commit_group") {
        return emit(s, Memory::CommitCopies);
    } else if s.flag("wait_group") {
        let groups = s.integer()? as u32;
        return emit(s, Memory::WaitForCopies(groups));
    } else if s.flag("wait_all") {
        return emit(s, Memory::CommitCopies).and(emit(s, Memory::WaitForCopies(0)));
    }
    let (Some(cache), Space::Shared, Space::Global) = (s.one_of(&["ca", "cg"]), s.space(), s.space()) else {
        return unknown_form();
    };
    cache_hints(s)?;
    let (to, from, bytes) = (s.address(Space::Shared)?, s.address(Space::Global)?, s.integer()? as usize);
    if !matches!((cache, bytes), (_, 16) | ("ca", 4 | 8)) {
        return Err(format!("it cannot copy {bytes} bytes"));
    }
    let taken = match s.operands.next() {
        None => s.constant(U32, bytes as u64),
        Some(operand) => match s.register(&operand, Type::Pred, false) {
            Ok((is_ignored, _)) => {
                s.needs(75, 80)?;
                let taken = s.scope.new_row(B32);
                s.compute(compute!(|registers, mask| {
                    let kept = !registers.predicate(is_ignored);
                    registers.set_words(taken, mask, &map(|lane| (kept >> lane & 1) * bytes as u32));
                }))?;
                taken
            }
            Err(_) => s.value(&operand, U32, false)?,
        },
    };
    emit(s, Memory::Copy { to, from, bytes, taken })
}
