//! Turns each `fma` of some code into a product and a sum, for a device that would emulate it.
//!
//! Kernels are right with either, so one artifact serves both kinds of device. `mad` would not do: an
//! embedded device may give it any accuracy.

use precast_device::CodeFormat;

/// Some drivers define `fma` as a macro of their own. The kernels' pragma keeps the two operations apart.
const SOURCE_PREFIX: &str = "#undef fma\n#define fma(a, b, c) ((a) * (b) + (c))\n#line 1\n";

// A SPIR-V module's header, and the word of it that is beyond every id.
const HEADER_WORDS: usize = 5;
const BOUND: usize = 3;

const OP_EXT_INST: u32 = 12;
const OP_F_ADD: u32 = 129;
const OP_F_MUL: u32 = 133;

/// Its number in `OpenCL.std`, the one set of extended instructions that kernels import.
const FMA: u32 = 26;

/// The code without `fma`. Code that cannot be read is left for the driver to refuse.
pub fn unfused(format: CodeFormat, image: &[u8]) -> Option<Vec<u8>> {
    match format {
        CodeFormat::OpenClC => Some([SOURCE_PREFIX.as_bytes(), image].concat()),
        CodeFormat::Spirv => {
            let (words, []) = image.as_chunks() else { return None };
            let words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
            Some(unfused_module(&words)?.into_iter().flat_map(u32::to_le_bytes).collect())
        }
        CodeFormat::Ptx | CodeFormat::Elf | CodeFormat::Linked => None,
    }
}

fn unfused_module(words: &[u32]) -> Option<Vec<u32>> {
    let (header, mut rest) = words.split_at_checked(HEADER_WORDS)?;
    let mut module = header.to_vec();
    while let Some(first) = rest.first() {
        let instruction;
        (instruction, rest) = rest.split_at_checked((first >> 16) as usize)?;
        match (first & 0xffff, instruction.get(1..)?) {
            (OP_EXT_INST, &[ty, sum, _, FMA, a, b, c]) => {
                let product = module[BOUND];
                module[BOUND] = product.checked_add(1)?;
                module.extend([5 << 16 | OP_F_MUL, ty, product, a, b]);
                module.extend([5 << 16 | OP_F_ADD, ty, sum, product, c]);
            }
            _ => module.extend(instruction),
        }
    }
    Some(module)
}
