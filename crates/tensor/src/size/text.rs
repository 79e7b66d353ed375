//! The text form of a size, which is also how artifacts store it: `2*s0+div(s1+3,4)-1`.
//!
//! `sN` is an extent, `vN` any value and `nN` an index. Indices are printed but never read.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Atom, Range, Size, Symbol, Term};

/// How deeply `div`, `min` and `max` may nest in text that is read.
const MAX_DEPTH: usize = 256;

struct Named<'a>(&'a Size, &'a dyn Fn(&Symbol) -> String);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Named(size, name) = *self;
        let (constant, symbolic): (Vec<_>, Vec<_>) = size.terms().iter().partition(|t| t.factors.is_empty());
        for (n, term) in symbolic.into_iter().chain(constant).enumerate() {
            f.write_str(if term.coefficient < 0 {
                "-"
            } else if n > 0 {
                "+"
            } else {
                ""
            })?;
            let mut separator = "";
            if term.coefficient.unsigned_abs() != 1 || term.factors.is_empty() {
                write!(f, "{}", term.coefficient.unsigned_abs())?;
                separator = "*";
            }
            for atom in &term.factors {
                f.write_str(std::mem::replace(&mut separator, "*"))?;
                match atom {
                    Atom::Symbol(symbol) => f.write_str(&name(symbol))?,
                    Atom::Div(a, b) => write!(f, "div({},{})", Named(a, name), Named(b, name))?,
                    Atom::Min(a, b) => write!(f, "min({},{})", Named(a, name), Named(b, name))?,
                    Atom::Max(a, b) => write!(f, "max({},{})", Named(a, name), Named(b, name))?,
                }
            }
        }
        if size.terms().is_empty() { f.write_str("0") } else { Ok(()) }
    }
}

impl Size {
    /// The text form with each symbol under the name that `name` gives it.
    pub fn to_string_with(&self, name: &dyn Fn(&Symbol) -> String) -> String {
        Named(self, name).to_string()
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.range {
            Range::Extent => 's',
            Range::Any => 'v',
            Range::Below(_) => 'n',
        };
        write!(f, "{kind}{}", self.id)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Named(self, &Symbol::to_string).fmt(f)
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that is not the text form of a size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a size expression")]
pub struct ParseSizeError(String);

/// Reads the text as written, without simplifying, so its cost is in step with its length.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn number<T: FromStr>(&mut self) -> Option<T> {
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        digits.parse().ok()
    }

    fn sum(&mut self, depth: usize) -> Option<Size> {
        let mut terms = Vec::new();
        loop {
            let negative = self.eat("-");
            if !negative && !terms.is_empty() && !self.eat("+") {
                return Some(Size::from_terms(terms));
            }
            terms.push(self.term(if negative { -1 } else { 1 }, depth)?);
        }
    }

    fn term(&mut self, mut coefficient: i64, depth: usize) -> Option<Term> {
        let mut factors = Vec::new();
        loop {
            match self.0.bytes().next()? {
                b'0'..=b'9' => coefficient = coefficient.wrapping_mul(self.number::<u64>()? as i64),
                _ => factors.push(self.atom(depth)?),
            }
            if !self.eat("*") {
                factors.sort();
                return Some(Term { factors, coefficient });
            }
        }
    }

    fn atom(&mut self, depth: usize) -> Option<Atom> {
        for (prefix, range) in [("s", Range::Extent), ("v", Range::Any)] {
            if self.eat(prefix) {
                return Some(Atom::Symbol(Symbol { id: self.number()?, range }));
            }
        }
        let calls = [("div(", Atom::Div as fn(_, _) -> _), ("min(", Atom::Min), ("max(", Atom::Max)];
        let (_, make) = calls.into_iter().find(|(name, _)| depth < MAX_DEPTH && self.eat(name))?;
        let a = self.sum(depth + 1).filter(|_| self.eat(","))?;
        let b = self.sum(depth + 1).filter(|_| self.eat(")"))?;
        Some(make(a, b))
    }
}

impl FromStr for Size {
    type Err = ParseSizeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parser = Parser(text);
        parser
            .sum(0)
            .filter(|_| parser.0.is_empty())
            .ok_or_else(|| ParseSizeError(text.chars().take(80).collect()))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
