//! The migration from version 1 of the format, which did not declare the form of the code, its ABI or
//! the kernels' workgroups.
//!
//! Nothing else in precast looks inside code to learn these. This reads only what release 0.1.0 wrote,
//! whether that comes in a file or from one of that release's remote clients.

use crate::{Arch, CodeFormat, Program, Step, Target, Workgroup};

/// The version of the kernel ABI that all such code keeps to.
pub const KERNEL_ABI: u32 = 1;

const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();

/// The form of code that came with no target of its own, for a device of this one.
pub fn code_format(device: &Target, code: &[u8]) -> CodeFormat {
    match device.arch {
        Arch::Gpu if code.starts_with(&SPIRV_MAGIC) => CodeFormat::Spirv,
        Arch::Gpu => CodeFormat::OpenClC,
        _ => CodeFormat::Elf,
    }
}

/// The workgroup of each of these entry points, or none if the code does not state them all.
pub fn workgroups(format: CodeFormat, code: &[u8], entry_points: &[String]) -> Option<Vec<Workgroup>> {
    let kernels = match format {
        CodeFormat::Spirv if !entry_points.is_empty() => spirv_kernels(code)?,
        CodeFormat::OpenClC => opencl_kernels(str::from_utf8(code).ok()?)?,
        _ => return Some(vec![Workgroup::default(); entry_points.len()]),
    };
    let mut workgroups = Vec::new();
    for (n, name) in entry_points.iter().enumerate() {
        // They are usually in the same order.
        let mut candidates = kernels.get(n).into_iter().chain(&kernels);
        workgroups.push(candidates.find(|kernel| kernel.name == name.as_bytes())?.workgroup);
    }
    Some(workgroups)
}

/// Gives each dispatch of a valid program the workgroup that its kernel states.
pub(crate) fn declare_workgroups(program: &mut Program, format: CodeFormat, code: &[u8]) -> Option<()> {
    fn declare(steps: &mut [Step], workgroups: &[Workgroup]) {
        for step in steps {
            match step {
                Step::Dispatch(dispatch) => dispatch.workgroup = workgroups[dispatch.entry_point],
                Step::If { then, otherwise, .. } => {
                    declare(then, workgroups);
                    declare(otherwise, workgroups);
                }
                Step::Loop { body, .. } => declare(body, workgroups),
                _ => {}
            }
        }
    }
    declare(&mut program.steps, &workgroups(format, code, &program.entry_points)?);
    Some(())
}

struct Kernel<'a> {
    name: &'a [u8],
    workgroup: Workgroup,
}

/// Each kernel was printed with these lines among its own, the last for each shared array:
///
/// ```text
/// __attribute__((reqd_work_group_size(16, 4, 1)))
/// kernel void k3_matmul(
///   local float a5[1024] __attribute__((aligned(64)));
/// ```
fn opencl_kernels(source: &str) -> Option<Vec<Kernel<'_>>> {
    let (mut kernels, mut size) = (Vec::new(), None);
    for line in source.split('\n').map(str::trim_ascii_start) {
        if let Some(rest) = line.strip_prefix("__attribute__((reqd_work_group_size(") {
            let mut counts =
                rest.strip_suffix(")))")?.split(',').map(|count| count.trim_ascii().parse().ok());
            size = Some([counts.next()??, counts.next()??, counts.next()??]);
        } else if let Some(rest) = line.strip_prefix("kernel void ") {
            let workgroup = Workgroup { size: size.take()?, shared_bytes: 0 };
            kernels.push(Kernel { name: rest.split_once('(')?.0.as_bytes(), workgroup });
        } else if let Some(rest) = line.strip_prefix("local ")
            && let Some(array) = rest.strip_suffix("] __attribute__((aligned(64)));")
        {
            let width: usize = match array.split_once(' ')?.0 {
                "char" | "uchar" => 1,
                "short" | "ushort" => 2,
                "int" | "uint" | "float" => 4,
                _ => 8,
            };
            let bytes = width.checked_mul(array.split_once('[')?.1.parse().ok()?)?;
            let total = &mut kernels.last_mut()?.workgroup.shared_bytes;
            *total = total.checked_add(bytes)?;
        }
    }
    Some(kernels)
}

/// Each kernel has a `LocalSize`, and casts each of its `Workgroup` variables once.
fn spirv_kernels(module: &[u8]) -> Option<Vec<Kernel<'_>>> {
    const HEADER_WORDS: usize = 5;
    // Opcodes.
    const ENTRY_POINT: usize = 15;
    const EXECUTION_MODE: usize = 16;
    const TYPE_INT: usize = 21;
    const TYPE_FLOAT: usize = 22;
    const TYPE_ARRAY: usize = 28;
    const TYPE_POINTER: usize = 32;
    const CONSTANT: usize = 43;
    const FUNCTION: usize = 54;
    const VARIABLE: usize = 59;
    const BITCAST: usize = 124;
    // An execution mode, and a storage class.
    const LOCAL_SIZE: usize = 17;
    const WORKGROUP: usize = 4;

    #[derive(Clone, Copy)]
    enum Id {
        Other,
        /// A constant's value, or the bytes of a type or of what it points to.
        Number(usize),
        SharedArray(usize),
        Kernel(usize),
    }

    let mut rest = module.as_chunks::<4>().0.get(HEADER_WORDS..)?;
    let (mut ids, mut kernels, mut current) = (vec![Id::Other; module.len() / 4], Vec::new(), Id::Other);
    while let Some(&first) = rest.first() {
        let first = u32::from_le_bytes(first) as usize;
        let (instruction, after) = rest.split_at_checked((first >> 16).max(1))?;
        rest = after;
        let word = |n: usize| instruction.get(n).map_or(0, |&word| u32::from_le_bytes(word) as usize);
        let id = |n| ids.get(word(n)).copied().unwrap_or(Id::Other);
        let number = |n| if let Id::Number(number) = id(n) { number } else { 0 };
        let (result, meaning) = match (first & 0xffff, current, id(1), id(3)) {
            (ENTRY_POINT, ..) => {
                let name = instruction.get(3..)?.as_flattened().split(|&byte| byte == 0).next()?;
                kernels.push(Kernel { name, workgroup: Workgroup::default() });
                (word(2), Id::Kernel(kernels.len() - 1))
            }
            (TYPE_INT | TYPE_FLOAT, ..) => (word(1), Id::Number(word(2) / 8)),
            (TYPE_ARRAY, ..) => (word(1), Id::Number(number(2).checked_mul(number(3))?)),
            (TYPE_POINTER, ..) => (word(1), Id::Number(number(3))),
            (CONSTANT, ..) => (word(2), Id::Number(word(3))),
            (VARIABLE, ..) if word(3) == WORKGROUP => (word(2), Id::SharedArray(number(1))),
            (FUNCTION, ..) => {
                current = id(2);
                continue;
            }
            (EXECUTION_MODE, _, Id::Kernel(n), _) if word(2) == LOCAL_SIZE => {
                kernels[n].workgroup.size = [3, 4, 5].map(|n| word(n) as u32);
                continue;
            }
            (BITCAST, Id::Kernel(n), _, Id::SharedArray(bytes)) => {
                let total = &mut kernels[n].workgroup.shared_bytes;
                *total = total.checked_add(bytes)?;
                continue;
            }
            _ => continue,
        };
        *ids.get_mut(result)? = meaning;
    }
    Some(kernels)
}
