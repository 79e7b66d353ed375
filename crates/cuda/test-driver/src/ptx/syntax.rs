//! The tokens of PTX text, and the operands that they spell.

/// Why text was refused.
pub type Result<T = ()> = std::result::Result<T, String>;

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    Name(&'a str),
    Negated(&'a str),
    Integer(i64),
    /// The bits of a float that was written with 32.
    Single(u32),
    Double(f64),
    Vector(Vec<Self>),
    /// The two destinations of `a|b`.
    Pair(&'a str, &'a str),
    Address(Box<Self>, i64),
}

/// A token is a string, a word with any dots that it has, or one other character. At the end it is empty.
pub struct Tokens<'a> {
    rest: &'a str,
    next: &'a str,
    next_line: u32,
    /// The line of the token that was last taken.
    pub line: u32,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self { rest: text, next: "", next_line: 1, line: 1 };
        tokens.take();
        tokens
    }

    pub fn peek(&self) -> &'a str {
        self.next
    }

    pub fn take(&mut self) -> &'a str {
        self.line = self.next_line;
        loop {
            let through = |end: &str| self.rest.find(end).map_or(self.rest.len(), |at| at + end.len());
            let (skipped, rest) = self.rest.split_at(match self.rest.as_bytes() {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => 1,
                [b'/', b'/', ..] => through("\n"),
                [b'/', b'*', ..] => through("*/"),
                _ => break,
            });
            self.next_line += skipped.bytes().filter(|&byte| byte == b'\n').count() as u32;
            self.rest = rest;
        }
        let (bytes, mut length) = (self.rest.as_bytes(), 0);
        loop {
            length += match &bytes[length..] {
                [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | b'%' | b'.', ..] => 1,
                [b':', b':', ..] => 2,
                _ => break,
            };
        }
        if self.rest.starts_with('"') {
            length = self.rest[1..].find('"').map_or(self.rest.len(), |at| at + 2);
        } else if length == 0 {
            length = self.rest.chars().next().map_or(0, char::len_utf8);
        }
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest;
        std::mem::replace(&mut self.next, token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.next == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Result {
        let found = self.take();
        if found == token { Ok(()) } else { Err(format!("expected `{token}`, and found `{found}`")) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let name = self.take();
        let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first));
        if is_name { Ok(name) } else { Err(format!("expected a name, and found `{name}`")) }
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.operand()? {
            Operand::Integer(value) => Ok(value),
            other => Err(format!("expected an integer, and found {other:?}")),
        }
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn operand(&mut self) -> Result<Operand<'a>> {
        Ok(if self.eat("{") {
            let elements = self.list(Self::operand)?;
            self.expect("}")?;
            Operand::Vector(elements)
        } else if self.eat("[") {
            let base = self.operand()?;
            let offset = if self.eat("+") { self.integer()? } else { 0 };
            self.expect("]")?;
            Operand::Address(Box::new(base), offset)
        } else if self.eat("!") {
            Operand::Negated(self.name()?)
        } else if self.eat("-") {
            match self.operand()? {
                Operand::Integer(value) => Operand::Integer(value.wrapping_neg()),
                Operand::Double(value) => Operand::Double(-value),
                other => return Err(format!("{other:?} cannot be negated")),
            }
        } else if self.next.starts_with(|first: char| first.is_ascii_digit()) {
            let text = self.take();
            number(text).ok_or_else(|| format!("`{text}` is not a number"))?
        } else {
            let name = self.name()?;
            if self.eat("|") { Operand::Pair(name, self.name()?) } else { Operand::Name(name) }
        })
    }
}

fn number(text: &str) -> Option<Operand<'static>> {
    let digits = |from: usize, radix| u64::from_str_radix(text[from..].trim_end_matches('U'), radix).ok();
    Some(match text.as_bytes() {
        [b'0', b'f' | b'F', ..] if text.len() == 10 => Operand::Single(digits(2, 16)? as u32),
        [b'0', b'd' | b'D', ..] if text.len() == 18 => Operand::Double(f64::from_bits(digits(2, 16)?)),
        [b'0', b'x' | b'X', ..] => Operand::Integer(digits(2, 16)? as i64),
        [b'0', b'b' | b'B', ..] => Operand::Integer(digits(2, 2)? as i64),
        _ if text.contains('.') => Operand::Double(text.parse().ok()?),
        [b'0', ..] => Operand::Integer(digits(0, 8)? as i64),
        _ => Operand::Integer(digits(0, 10)? as i64),
    })
}
