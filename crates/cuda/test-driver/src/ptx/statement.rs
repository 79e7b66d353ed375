//! One instruction as it is written, from which a decoder takes the modifiers and operands that it knows.

use super::kernel::{Action, Address, Condition, Instruction, Preset, Space};
use super::scope::{Scope, Symbol, special};
use super::syntax::{Operand, Result};
use super::types::Type;
use crate::registers::{Compute, Row};

/// A version of the ISA and a compute capability, each as ten times the major number plus the minor.
#[derive(Clone, Copy)]
pub struct Requirements {
    pub version: u32,
    pub target: u32,
}

pub struct Statement<'a, 's> {
    pub name: &'a str,
    /// The modifiers that have not been taken.
    pub modifiers: Vec<&'a str>,
    /// The operands that have not been taken.
    pub operands: std::vec::IntoIter<Operand<'a>>,
    pub guard: Option<Condition>,
    pub line: u32,
    pub module: Requirements,
    pub scope: &'s mut Scope<'a>,
}

impl<'a> Statement<'a, '_> {
    /// Adds to the kernel. One statement may be decoded into several actions.
    pub fn emit(&mut self, action: Action) -> Result {
        self.scope.kernel.code.push(Instruction { action, guard: self.guard, line: self.line });
        Ok(())
    }

    pub fn compute(&mut self, compute: Compute) -> Result {
        self.emit(Action::Compute(compute))
    }

    pub fn needs(&self, version: u32, target: u32) -> Result {
        if self.module.target < target {
            return Err(format!("it needs .target sm_{target} or later"));
        } else if self.module.version < version {
            return Err(format!("it needs .version {}.{} or later", version / 10, version % 10));
        }
        Ok(())
    }

    pub fn flag(&mut self, modifier: &str) -> bool {
        self.choice(&[(modifier, ())]).is_some()
    }

    pub fn require(&mut self, modifier: &str) -> Result {
        if self.flag(modifier) { Ok(()) } else { Err(format!("it needs .{modifier}")) }
    }

    /// Takes the first modifier that `meaning` knows.
    fn modifier<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (at, found) =
            self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, meaning(name)?)))?;
        self.modifiers.remove(at);
        Some(found)
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.modifier(|name| Some(choices.iter().find(|choice| choice.0 == name)?.1))
    }

    pub fn one_of(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.modifier(|name| names.iter().copied().find(|known| *known == name))
    }

    pub fn kind(&mut self) -> Result<Type> {
        self.modifier(Type::named).ok_or_else(|| "it needs a type".to_owned())
    }

    pub fn space(&mut self) -> Space {
        use Space::*;
        let spaces = [
            ("global", Global),
            ("shared", Shared),
            ("shared::cta", Shared),
            ("local", Local),
            ("param", Parameter),
        ];
        self.choice(&spaces).unwrap_or(Generic)
    }

    pub fn operand(&mut self) -> Result<Operand<'a>> {
        self.operands.next().ok_or_else(|| "it has too few operands".to_owned())
    }

    pub fn peek(&self) -> Option<&Operand<'a>> {
        self.operands.as_slice().first()
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.operand()? {
            Operand::Integer(value) => Ok(value),
            other => Err(format!("{other:?} is not an integer")),
        }
    }

    pub fn constant(&mut self, kind: Type, bits: u64) -> Row {
        self.scope.preset(kind, Preset::Constant(bits))
    }

    /// The register that an operand names, and its own type.
    pub fn register(&mut self, operand: &Operand<'a>, kind: Type, may_be_wider: bool) -> Result<(Row, Type)> {
        let &Operand::Name(name) = operand else { return Err(format!("{operand:?} is not a register")) };
        if name == "_" {
            return Ok((self.scope.new_row(kind), kind));
        }
        match self.scope.find(name)? {
            Symbol::Register(row, declared) if kind.takes(declared, may_be_wider) => Ok((row, declared)),
            Symbol::Register(_, declared) => Err(format!("`{name}` is {declared}, where {kind} is needed")),
            Symbol::Variable(..) => Err(format!("`{name}` is not a register")),
        }
    }

    /// A register or a constant.
    pub fn value(&mut self, operand: &Operand<'a>, kind: Type, may_be_wider: bool) -> Result<Row> {
        let bits = match (operand, kind) {
            (&Operand::Integer(value), Type::Pred) => u64::from(value != 0).wrapping_neg(),
            (&Operand::Integer(value), _) if !kind.is_float() => value as u64,
            (&Operand::Single(bits), Type::F32 | Type::Bits(32)) => bits.into(),
            (&Operand::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (&Operand::Double(value), Type::F32) => (value as f32).to_bits().into(),
            (&Operand::Double(value), Type::F64 | Type::Bits(64)) => value.to_bits(),
            (Operand::Name(_), _) => return Ok(self.register(operand, kind, may_be_wider)?.0),
            _ => return Err(format!("{operand:?} cannot be {kind}")),
        };
        Ok(self.constant(kind, bits))
    }

    /// What `mov`, `cvt` and `cvta` take: also a special register, or the address of a variable.
    pub fn any_source(&mut self, kind: Type, may_be_wider: bool) -> Result<Row> {
        let operand = self.operand()?;
        if let Operand::Name(name) = operand {
            if let Some(preset) = special(name).filter(|preset| kind.is_wide() == (*preset == Preset::Time)) {
                return Ok(self.scope.preset(kind, preset));
            } else if let Symbol::Variable(_, address) = self.scope.find(name)? {
                return Ok(self.scope.preset(kind, address));
            }
        }
        self.value(&operand, kind, may_be_wider)
    }

    pub fn source(&mut self, kind: Type) -> Result<Row> {
        let operand = self.operand()?;
        self.value(&operand, kind, false)
    }

    pub fn destination(&mut self, kind: Type) -> Result<Row> {
        let operand = self.operand()?;
        Ok(self.register(&operand, kind, false)?.0)
    }

    /// A destination, and the predicate that may follow it after `|`.
    pub fn destinations(&mut self, kind: Type) -> Result<(Row, Option<Row>)> {
        let Some(&Operand::Pair(first, second)) = self.peek() else {
            return Ok((self.destination(kind)?, None));
        };
        self.operands.next();
        let mut row = |name, kind| self.register(&Operand::Name(name), kind, false).map(|(row, _)| row);
        Ok((row(first, kind)?, Some(row(second, Type::Pred)?)))
    }

    /// A destination and up to three sources.
    pub fn rows(&mut self, result: Type, sources: &[Type]) -> Result<[Row; 4]> {
        let mut rows = [self.destination(result)?, Row(0), Row(0), Row(0)];
        for (row, &kind) in rows[1..].iter_mut().zip(sources) {
            *row = self.source(kind)?;
        }
        Ok(rows)
    }

    pub fn condition(&mut self) -> Result<Condition> {
        let (operand, is_negated) = match self.operand()? {
            Operand::Negated(name) => (Operand::Name(name), true),
            operand => (operand, false),
        };
        Ok(Condition { row: self.value(&operand, Type::Pred, false)?, is_negated })
    }

    /// The elements of a vector. One element needs no braces.
    pub fn elements(&mut self, count: usize) -> Result<Vec<Operand<'a>>> {
        let elements = match self.operand()? {
            Operand::Vector(elements) => elements,
            scalar => vec![scalar],
        };
        if elements.len() == count {
            Ok(elements)
        } else {
            Err(format!("a vector must have {count} elements"))
        }
    }

    pub fn sources(&mut self, count: usize, kind: Type) -> Result<Vec<Row>> {
        self.elements(count)?.iter().map(|element| self.value(element, kind, false)).collect()
    }

    pub fn results(&mut self, count: usize, kind: Type) -> Result<Vec<Row>> {
        self.elements(count)?.iter().map(|element| Ok(self.register(element, kind, false)?.0)).collect()
    }

    pub fn address(&mut self, space: Space) -> Result<Address> {
        let Operand::Address(base, offset) = self.operand()? else {
            return Err("it needs an address".to_owned());
        };
        let Operand::Name(name) = *base else {
            return Err(format!("{base:?} cannot be the base of an address"));
        };
        if i32::try_from(offset).is_err() {
            return Err(format!("the offset {offset} does not fit in 32 bits"));
        }
        let may_be_narrow = matches!(space, Space::Shared | Space::Local);
        match self.scope.find(name)? {
            Symbol::Register(base, kind)
                if !kind.is_float() && (kind.is_wide() || may_be_narrow && kind.bits() == 32) =>
            {
                Ok(Address { space, base, is_wide: kind.is_wide(), offset })
            }
            Symbol::Variable(variable, address) if space == variable.space || space == Space::Generic => {
                let base = self.scope.preset(Type::Bits(32), address);
                Ok(Address { space: variable.space, base, is_wide: false, offset })
            }
            _ => Err(format!("`{name}` cannot be an address in this space")),
        }
    }
}

/// The error for an instruction that lacks a form, or whose form the interpreter lacks.
pub fn unknown_form<T>() -> Result<T> {
    Err("the test driver knows no such instruction".to_owned())
}
