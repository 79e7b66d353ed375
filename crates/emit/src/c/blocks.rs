//! The nested blocks of a C function while they are open, so that a line can still go into an outer one.

use std::collections::{BTreeSet, HashMap};

use precast_kernel::Array;
use precast_tensor::{Size, Symbol};

/// A C expression, and the outermost block in which it means something.
#[derive(Clone)]
pub struct Placed {
    pub text: String,
    pub depth: usize,
}

#[derive(Default)]
struct Block {
    text: String,
    /// The sizes that it has a local for, each with the width of that.
    named: HashMap<(Size, u32), String>,
}

/// What a function uses and does not define, and so must be passed.
#[derive(Default)]
pub struct Needs {
    pub symbols: BTreeSet<Symbol>,
    pub arrays: BTreeSet<u32>,
    pub dispatch: bool,
}

/// One function's body so far.
pub struct Blocks {
    open: Vec<Block>,
    /// The depth of each index that it defines.
    indices: HashMap<String, usize>,
    /// The arrays that it allocates.
    arrays: BTreeSet<u32>,
    names: usize,
    pub needs: Needs,
    /// The width in which addresses are computed.
    pub index_bits: u32,
}

impl Blocks {
    pub fn new(index_bits: u32) -> Self {
        let (indices, arrays, needs) = Default::default();
        Self { open: vec![Block::default()], indices, arrays, names: 0, needs, index_bits }
    }

    /// The text of the body, and what it needs.
    pub fn finish(mut self) -> (String, Needs) {
        (self.open.swap_remove(0).text, self.needs)
    }

    fn depth(&self) -> usize {
        self.open.len() - 1
    }

    fn write(&mut self, depth: usize, indent: usize, line: &str) {
        self.open[depth].text.extend(std::iter::repeat_n("  ", indent).chain([line, "\n"]));
    }

    /// Adds a line to the innermost block.
    pub fn line(&mut self, line: &str) {
        self.write(self.depth(), self.depth() + 1, line);
    }

    /// Starts a block. Whatever goes into an outer one until it closes comes ahead of `heading`.
    pub fn open(&mut self, heading: &str) {
        self.open.push(Block::default());
        self.write(self.depth(), self.depth(), &format!("{heading} {{"));
    }

    /// Ends the first block of an `if`, and starts its second.
    pub fn otherwise(&mut self) {
        let depth = self.depth();
        self.open[depth].named.clear();
        self.write(depth, depth, "} else {");
    }

    pub fn close(&mut self) {
        self.write(self.depth(), self.depth(), "}");
        let inner = self.open.pop().map(|block| block.text).unwrap_or_default();
        let depth = self.depth();
        self.open[depth].text += &inner;
    }

    /// Notes that the innermost block defines `index`.
    pub fn introduce(&mut self, index: &Symbol) {
        self.indices.insert(index.to_string(), self.depth());
    }

    pub fn symbol(&mut self, symbol: &Symbol) -> Placed {
        let text = symbol.to_string();
        let depth = self.indices.get(&text).copied();
        if depth.is_none() {
            self.needs.symbols.insert(symbol.clone());
        }
        Placed { text, depth: depth.unwrap_or(0) }
    }

    /// Notes that the innermost block allocates `array`.
    pub fn introduce_array(&mut self, Array(number): Array) {
        self.arrays.insert(number);
    }

    pub fn array(&mut self, Array(number): Array) -> String {
        self.needs.arrays.extend((!self.arrays.contains(&number)).then_some(number));
        format!("a{number}")
    }

    /// A local that holds `size` in `bits` bits. Unless there is one, `spell` gives the expression,
    /// and it is defined as far out as it can be.
    pub fn named(&mut self, size: &Size, bits: u32, spell: impl FnOnce(&mut Self) -> Placed) -> Placed {
        let key = (size.clone(), bits);
        let known =
            |(depth, block): (usize, &Block)| Some(Placed { text: block.named.get(&key)?.clone(), depth });
        self.open.iter().enumerate().find_map(known).unwrap_or_else(|| {
            let Placed { text, depth } = spell(self);
            self.names += 1;
            let name = format!("m{}", self.names);
            self.write(depth, depth + 1, &format!("i{bits} {name} = {text};"));
            self.open[depth].named.insert(key, name.clone());
            Placed { text: name, depth }
        })
    }
}
