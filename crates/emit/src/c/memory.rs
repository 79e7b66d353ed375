//! Prints loads and stores, whole and partial.

use precast_artifact::Arch;
use precast_kernel::{Access, Array, Cache, Type};
use precast_tensor::{DType, Size};

use super::writer::{Local, Writer};
use super::{c99, hexagon, x86};

/// Reads a value of type `ty`.
pub fn load(w: &mut Writer, ty: Type, access: &Access) -> Local {
    if w.dialect.is_c99() {
        return c99::load(w, ty, access);
    }
    if ty.dtype == DType::Bool {
        let bytes = load(w, ty.of(DType::U8), access);
        return w.convert(&bytes, DType::Bool);
    }
    let whole = place(w, ty, access);
    let Some(count) = partial_count(w, ty, access) else {
        return Local { in_memory: true, ..w.define(ty, &whole) };
    };
    if ty.lanes == 1 {
        return w.define(ty, &format!("{count} ? {whole} : 0"));
    }
    if let Some(value) = is_hexagon(w).then(|| hexagon::load_part(w, ty, access, &count)).flatten() {
        return value;
    }
    if let Some(mask) = mask(w, ty, &count) {
        return x86::masked_load(w, ty, &whole, &mask);
    }
    // Only the copy is indexed, and so forced into memory.
    let value = w.define(ty, "{0}");
    let (name, first) = (w.type_name(ty), place(w, Type::scalar(ty.dtype), access));
    w.line(&format!("if ({count} == {}) {value} = {whole};", ty.lanes));
    w.line(&format!(
        "else {{ {name} part = {{0}}; for (i64 l = 0; l < {count}; l++) part[l] = (&{first})[l]; {value} = part; }}"
    ));
    value
}

/// Writes `value`.
pub fn store(w: &mut Writer, access: &Access, value: &Local) {
    if w.dialect.is_c99() {
        return c99::store(w, access, value);
    }
    let ty = value.ty;
    if ty.dtype == DType::Bool {
        let bytes = w.convert(value, DType::U8);
        return store(w, access, &bytes);
    }
    let whole = place(w, ty, access);
    let Some(count) = partial_count(w, ty, access) else {
        return w.line(&format!("{whole} = {value};"));
    };
    if ty.lanes == 1 {
        return w.line(&format!("if ({count}) {whole} = {value};"));
    }
    if let Some(line) = is_hexagon(w).then(|| hexagon::store_part(w, access, value, &count)).flatten() {
        return w.line(&line);
    }
    // AVX2 has a masked store too, but on AMD's cores it is slower than a piece for each bit of the count.
    if let Some(mask) = w.dialect.bit_masks().then(|| mask(w, ty, &count)).flatten() {
        return w.line(&x86::masked_store(&whole, value, &mask));
    }
    let (name, first) = (w.type_name(ty), place(w, Type::scalar(ty.dtype), access));
    let piece = |lanes: usize| {
        let (piece, start) = (w.type_name(Type { lanes, ..ty }), format!("({count} & -{})", 2 * lanes));
        format!(
            " if ({count} & {lanes}) *({piece}_at *)(&{first} + {start}) = *({piece}_at *)(part + {start});"
        )
    };
    let pieces: String = (0..ty.lanes.ilog2()).map(|bit| piece(1 << bit)).collect();
    w.line(&format!("if ({count} == {}) {whole} = {value};", ty.lanes));
    w.line(&format!("else {{ {} part[{}]; *({name}_at *)part = {value};{pieces} }}", ty.dtype, ty.lanes));
}

/// Asks for a cache line. The address may be invalid, so it is not formed as a pointer.
pub fn prefetch(w: &mut Writer, array: Array, offset: &Size, cache: Cache) {
    let (array, offset) = (w.blocks.array(array), w.size(offset));
    let address = format!("(uintptr_t){array} + sizeof *{array} * ({offset})");
    w.line(&format!(
        "__builtin_prefetch((void *)({address}), 0, {});",
        if cache == Cache::L1 { 3 } else { 2 }
    ));
}

/// A C lvalue of type `ty` at the start of `access`.
fn place(w: &mut Writer, ty: Type, access: &Access) -> String {
    let anywhere = if is_hexagon(w) && hexagon::is_aligned(w, ty, access) { "" } else { "_at" };
    format!("*({}{anywhere} *)&{}[{}]", w.type_name(ty), w.blocks.array(access.array), w.size(&access.offset))
}

fn is_hexagon(w: &Writer) -> bool {
    w.dialect.arch() == Some(Arch::Hexagon)
}

/// How many lanes exist, unless they all do.
fn partial_count(w: &mut Writer, ty: Type, access: &Access) -> Option<Local> {
    let count = access.count.as_ref().filter(|count| !count.is(ty.lanes as i64))?;
    let count = w.size(count);
    Some(w.define(Type::scalar(DType::I64), &count))
}

/// The mask for a masked move, if there is one. A sanitiser cannot see into those.
fn mask(w: &mut Writer, ty: Type, count: &Local) -> Option<Local> {
    let available = w.dialect.arch() == Some(Arch::X86_64) && !w.dialect.options.sanitise;
    available.then(|| x86::leading_lanes(w, ty, count)).flatten()
}
