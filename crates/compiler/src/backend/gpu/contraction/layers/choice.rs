//! Chooses the tiles and layers of a product, by an estimate of the time that each shape would take.

use precast_tensor::Size;

use super::Layers;
use crate::backend::gpu::contraction::operands::Operands;
use crate::backend::gpu::grid::ITEMS;
use crate::backend::gpu::tile::LONGEST_PLAIN_SUM;
use crate::choices::Chooser;

/// Each knob and its values, in the order of the fields.
const KNOBS: [(&str, &[usize]); 6] = [
    ("height", &[16, 32, 64, 128]),
    ("width", &[16, 32, 64, 128]),
    ("rows", &[4, 8]),
    ("lanes", &[4, 8]),
    ("layers", &[1, 2, 4, 8, 16]),
    ("steps", &[4, 8, 16, 32]),
];

/// What a symbolic number of matrices, of steps or of columns is taken to be.
const USUAL_MATRICES: usize = 4;
const USUAL_EXTENT: usize = 256;

/// The most multiply-adds that are unrolled for a slab, and the most elements that wait in a
/// work-item's registers.
const MOST_UNROLLED: usize = 1024;
const MOST_AHEAD: usize = 32;

/// The most sums and totals that a work-item has registers for.
const MOST_HELD: usize = 64;

/// The sizes of a product, and of the device.
struct Work {
    matrices: usize,
    rows: usize,
    steps: usize,
    columns: usize,
    units: usize,
    unit_registers: usize,
    warp: usize,
}

impl Layers {
    /// `usual_rows` stands for a symbolic number of rows.
    pub fn new(operands: &Operands, usual_rows: usize, unit_registers: usize, chooser: &mut Chooser) -> Self {
        let (problem, machine) = (operands.problem, operands.context.machine);
        let [matrices, rows, steps, columns] = [
            (&problem.matrices, USUAL_MATRICES),
            (&problem.rows, usual_rows),
            (&operands.steps, USUAL_EXTENT),
            (&problem.columns, USUAL_EXTENT),
        ]
        .map(|(size, usual)| size.fixed().map_or(usual, |size| size as usize));
        let work = Work {
            matrices,
            rows,
            steps,
            columns,
            units: machine.workers,
            unit_registers,
            warp: machine.subgroup_width,
        };

        let mut settings = vec![[0; KNOBS.len()]];
        for (n, (_, values)) in KNOBS.into_iter().enumerate() {
            let with = |setting: [usize; 6], value| {
                std::array::from_fn(|knob| if knob == n { value } else { setting[knob] })
            };
            settings = settings
                .iter()
                .flat_map(|&setting| values.iter().map(move |&value| with(setting, value)))
                .collect();
        }
        settings.retain(|&setting| Self::of(setting).fits(operands));
        settings.sort_by_cached_key(|&setting| Self::of(setting).cycles(&work) as u64);
        Self::of(chooser.pick_together(KNOBS.map(|(name, _)| name), settings))
    }

    fn of([height, width, rows, lanes, layers, steps]: [usize; 6]) -> Self {
        Self { height, width, rows, lanes, layers, steps }
    }

    fn all_items(&self) -> usize {
        self.items().iter().product::<usize>() * self.layers
    }

    /// How many elements of a slab each work-item fetches.
    fn ahead(&self) -> usize {
        ((self.height + self.width) * self.layers * self.steps).div_ceil(self.all_items())
    }

    /// How many sums and totals each work-item holds, in a product of so many `steps`.
    fn held(&self, steps: &Size) -> usize {
        let has_totals = !steps.known_at_most(self.layers * LONGEST_PLAIN_SUM);
        self.rows * self.lanes * if has_totals { 2 } else { 1 }
    }

    fn fits(&self, operands: &Operands) -> bool {
        let machine = operands.context.machine;
        (ITEMS..=machine.workgroup_items).contains(&self.all_items())
            && self.items().iter().all(|&items| items >= 4)
            && self.rows * self.lanes * self.steps <= MOST_UNROLLED
            && self.ahead() <= MOST_AHEAD
            && self.held(&operands.steps) <= MOST_HELD
            && self.shared(operands.right_vectors.0) * 4 <= machine.shared_bytes
    }

    /// About how long the busiest unit takes. The weights are fitted to timings on an NVIDIA H100.
    fn cycles(&self, work: &Work) -> f64 {
        let groups = [work.matrices, work.rows.div_ceil(self.height), work.columns.div_ceil(self.width)];
        let groups = (groups.iter().map(|&count| count as f64).product::<f64>() / work.units as f64).ceil();
        let registers = self.all_items() * (self.held(&work.steps.into()) + self.ahead() + 64);
        let waves = (groups / (work.unit_registers / registers) as f64).ceil();
        let warps = groups * (self.all_items() / work.warp) as f64;
        // Four warps issue instructions at a time, and all of them share the ways to memory.
        let turns = (warps / 4.0).ceil();
        let [sums, loads, steps, ahead] =
            [self.rows * self.lanes, self.rows + self.lanes, self.steps, self.ahead()]
                .map(|count| count as f64);
        let slab =
            300.0 * waves + (0.85 * turns + 0.5) * steps * sums + warps * (0.3 * steps * loads + 2.8 * ahead);
        work.steps.div_ceil(self.layers * self.steps) as f64 * slab + 17.0 * turns * sums
    }
}
