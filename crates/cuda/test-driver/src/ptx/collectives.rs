//! Barriers, and the instructions by which the lanes of a warp exchange values.

use super::kernel::{Action, Collective};
use super::statement::{Statement, unknown_form};
use super::syntax::Result;
use super::types::{B32, S32, Type, U32};
use crate::registers::{Compute, Row, UNDEFINED, ballot, compute, lanes, map};

pub fn barrier(s: &mut Statement<'_, '_>) -> Result {
    s.require("sync")?;
    if s.flag("warp") {
        let members = s.source(B32)?;
        return s.emit(Action::Collective(Some(members), Collective::Synchronise));
    }
    s.flag("cta");
    s.flag("aligned");
    if (0..16).contains(&s.integer()?) { s.emit(Action::Barrier) } else { unknown_form() }
}

/// Ends an instruction whose last operand names the lanes that take part.
fn among_members(s: &mut Statement<'_, '_>, compute: impl FnOnce(Row) -> Compute) -> Result {
    s.require("sync")?;
    let members = s.source(B32)?;
    s.emit(Action::Collective(Some(members), Collective::Compute(compute(members))))
}

pub fn shuffle(s: &mut Statement<'_, '_>) -> Result {
    #[derive(Clone, Copy)]
    enum Mode {
        Up,
        Down,
        Butterfly,
        Index,
    }
    let modes = [("up", Mode::Up), ("down", Mode::Down), ("bfly", Mode::Butterfly), ("idx", Mode::Index)];
    let (Some(mode), B32) = (s.choice(&modes), s.kind()?) else { return unknown_form() };
    let ((d, in_range), a, b, c) = (s.destinations(B32)?, s.source(B32)?, s.source(B32)?, s.source(B32)?);
    among_members(s, |members| {
        compute!(|registers, mask| {
            let [a, b, c, members] = [a, b, c, members].map(|row| *registers.words(row));
            let sources = map(|lane| {
                let (own, b, clamp, segment) =
                    (lane as i32, b[lane] as i32 & 31, c[lane] as i32 & 31, c[lane] as i32 >> 8 & 31);
                let last = own & segment | clamp & !segment;
                let source = match mode {
                    Mode::Up => own - b,
                    Mode::Down => own + b,
                    Mode::Butterfly => own ^ b,
                    Mode::Index => own & segment | b & !segment,
                };
                let is_in_range = if matches!(mode, Mode::Up) { source >= last } else { source <= last };
                if is_in_range { source } else { -1 }
            });
            registers.set_words(
                d,
                mask,
                &map(|lane| {
                    let source = if sources[lane] < 0 { lane } else { sources[lane] as usize % 32 };
                    if (mask & members[lane]) >> source & 1 == 1 { a[source] } else { UNDEFINED }
                }),
            );
            if let Some(in_range) = in_range {
                registers.set_predicate(in_range, mask, ballot(|lane| sources[lane] >= 0));
            }
        })
    })
}

pub fn vote(s: &mut Statement<'_, '_>) -> Result {
    let (mode, kind) = (s.one_of(&["all", "any", "uni", "ballot"]), s.kind()?);
    if mode.is_none() || kind != if mode == Some("ballot") { B32 } else { Type::Pred } {
        return unknown_form();
    }
    let (d, a) = (s.destination(kind)?, s.condition()?);
    among_members(s, |members| {
        Box::new(move |registers, mask| {
            let members = registers.words(members).map(|members| members & mask);
            let ayes = members.map(|members| members & a.lanes(registers));
            let (all, any) = (ballot(|lane| ayes[lane] == members[lane]), ballot(|lane| ayes[lane] != 0));
            match mode {
                Some("all") => registers.set_predicate(d, mask, all),
                Some("any") => registers.set_predicate(d, mask, any),
                Some("uni") => registers.set_predicate(d, mask, all | !any),
                _ => registers.set_words(d, mask, &ayes),
            }
        })
    })
}

pub fn reduce(s: &mut Statement<'_, '_>) -> Result {
    s.needs(70, 80)?;
    let kind = s.kind()?;
    let combine: fn(u32, u32) -> u32 = match (s.one_of(&["add", "min", "max", "and", "or", "xor"]), kind) {
        (Some("add"), U32 | S32) => u32::wrapping_add,
        (Some("min"), U32) => u32::min,
        (Some("max"), U32) => u32::max,
        (Some("min"), S32) => |a, b| (a as i32).min(b as i32) as u32,
        (Some("max"), S32) => |a, b| (a as i32).max(b as i32) as u32,
        (Some("and"), B32) => |a, b| a & b,
        (Some("or"), B32) => |a, b| a | b,
        (Some("xor"), B32) => |a, b| a ^ b,
        _ => return unknown_form(),
    };
    let [d, a, ..] = s.rows(kind, &[kind])?;
    among_members(s, |members| {
        Box::new(move |registers, mask| {
            let (a, members) = (*registers.words(a), *registers.words(members));
            let total =
                |members| lanes(members & mask).map(|lane| a[lane]).reduce(combine).unwrap_or(UNDEFINED);
            registers.set_words(d, mask, &members.map(total));
        })
    })
}
