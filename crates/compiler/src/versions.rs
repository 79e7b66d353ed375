//! Puts the versions of a model into one variant, in which they share their kernels and their constants.

use std::collections::HashMap;

use precast_artifact::BufferKind;
use precast_kernel::Kernel;

use crate::codegen::Contents;
use crate::lower::Assembly;
use crate::pipeline::Compiled;

impl Compiled {
    /// Adds the program of the next version, with the kernels and the constants that no earlier one has.
    pub(crate) fn add_fallback(&mut self, Assembly { mut program, kernels, constants, .. }: Assembly) {
        let mut known: HashMap<_, _> = self.kernels.iter().map(Kernel::fingerprint).zip(0..).collect();
        let place = |kernel: Kernel| {
            *known.entry(kernel.fingerprint()).or_insert_with(|| {
                let kind = kernel.name.rsplit_once('_').map_or(&*kernel.name, |(kind, _)| kind);
                self.kernels.push(Kernel { name: format!("{kind}_{}", self.kernels.len()), ..kernel });
                self.kernels.len() - 1
            })
        };
        let entry_points: Vec<usize> = kernels.into_iter().map(place).collect();
        program.for_each_dispatch(|dispatch| dispatch.entry_point = entry_points[dispatch.entry_point]);

        let mut known: HashMap<_, _> = self.constants.iter().cloned().map(Contents).zip(0..).collect();
        // States may begin equal and are still distinct, so they are matched by their order.
        let kinds = self.program.buffers.iter().map(|buffer| &buffer.kind);
        let mut states = kinds.filter(|kind| matches!(kind, BufferKind::State(_)));
        for buffer in &mut program.buffers {
            match &mut buffer.kind {
                BufferKind::Constant(number) => {
                    let bytes = &constants[*number];
                    *number = *known.entry(Contents(bytes.clone())).or_insert_with(|| {
                        self.constants.push(bytes.clone());
                        self.constants.len() - 1
                    });
                }
                kind @ BufferKind::State(_) => {
                    kind.clone_from(states.next().expect("all versions have the same states"));
                }
                _ => {}
            }
        }

        self.fallbacks.push(program);
        let names: Vec<_> = self.kernels.iter().map(|kernel| kernel.name.clone()).collect();
        for program in self.fallbacks.iter_mut().chain([&mut self.program]) {
            program.entry_points.clone_from(&names);
        }
    }
}
