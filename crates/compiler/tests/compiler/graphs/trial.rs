//! One seed's graph, its runs, and what must hold of each run and between them.

use std::iter::zip;

use fastrand::Rng;
use precast_compiler::Options;
use precast_graph::{Model, tensor_of, to_f64};
use precast_harness::{Bounded, Latitude, bounds, element};
use precast_tensor::Tensor;

use super::layers::Network;
use super::long_axes;
use super::primitives::{self, Plan};
use super::values::{MARKERS, NON_FINITE, Values};
use crate::suite::Case;

/// What a seed draws. Every output of every kind must be within its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Primitives,
    /// A graph must give what it gives when it is built with fixed sizes.
    FixedSizes,
    /// An item must give the same among other items, and alone.
    Batch,
    /// An output must stay as it is when pixels outside its receptive field become markers.
    ReceptiveField,
    /// The same, around a convolution that suits Winograd's method.
    Winograd,
    LongAxis,
}

impl Kind {
    /// The dearer a kind is to run, the fewer seeds it has.
    pub fn of(seed: u64) -> Self {
        match (seed % 32, seed % 1000) {
            (_, 0) => Self::LongAxis,
            (1, _) => Self::Batch,
            (2, _) if (seed / 32).is_multiple_of(3) => Self::Winograd,
            (2, _) => Self::ReceptiveField,
            (3..7, _) => Self::FixedSizes,
            _ => Self::Primitives,
        }
    }
}

pub struct Trial {
    pub seed: u64,
    pub options: Options,
    pub models: Vec<Model>,
    pub runs: Vec<Run>,
}

pub struct Run {
    /// The number of its model.
    pub model: usize,
    pub inputs: Vec<Tensor>,
    pub expected: Vec<Bounded>,
    /// The elements that must be as they are in the first run: the number of an output, and a position in it.
    unchanged: Vec<(usize, usize)>,
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        Self { seed, options: Options::default(), models: Vec::new(), runs: Vec::new() }
    }

    /// Draws the models, and then their runs.
    pub fn draw(&mut self) {
        let (seed, mut rng) = (self.seed, Rng::with_seed(self.seed).fork());
        self.options.direct = rng.u8(..4) == 0 && Kind::of(seed) != Kind::Winograd;
        let (steps, graph_seed) = (rng.usize(2..6), rng.u64(..));
        match Kind::of(seed) {
            kind @ (Kind::Primitives | Kind::LongAxis) => {
                let (model, feed) = Case::build(graph_seed, |c| match kind {
                    Kind::Primitives => primitives::draw(c, &mut Plan::Wide, steps),
                    _ => long_axes::draw(c, 1 << [17, 17, 17, 17, 18, 19, 21][seed as usize / 13_000 % 7]),
                });
                self.models.push(model);
                (0..feed.runs())
                    .for_each(|run| self.add(0, feed.inputs(&self.models[0], run, &mut rng), |_, _| false));
            }
            Kind::FixedSizes => {
                let (mut plan, run) = (Plan::Recorded(Vec::new()), rng.usize(..primitives::SYMBOLS[0].len()));
                let (symbolic, feed) = Case::build(graph_seed, |c| primitives::draw(c, &mut plan, steps));
                let Plan::Recorded(facts) = plan else { unreachable!() };
                let mut plan = Plan::Fixed(facts.into_iter(), run);
                let (fixed, _) = Case::build(graph_seed, |c| primitives::draw(c, &mut plan, steps));
                let inputs = feed.inputs(&symbolic, run, &mut rng);
                self.models = vec![fixed, symbolic];
                self.add(0, inputs.clone(), |_, _| false);
                self.add(1, inputs, |_, _| true);
            }
            kind => {
                let mut network = Network::new(&mut rng, kind);
                let batch = if kind == Kind::Batch { rng.usize(2..4) } else { 1 };
                let (model, feed) = Case::build(graph_seed, |c| network.draw(c, batch));
                let images = feed.inputs(&model, 0, &mut rng).remove(0);
                self.models.push(model);
                self.add(0, vec![images.clone()], |_, _| false);
                match kind {
                    Kind::Batch => self.vary_batch(&network, &images, &mut rng),
                    _ => (0..2).for_each(|_| self.mark_pixel(&network, &images, &mut rng)),
                }
            }
        }
    }

    /// `is_unchanged` is given an output's shape, and a position in it.
    fn add(&mut self, model: usize, inputs: Vec<Tensor>, is_unchanged: impl Fn(&[usize], usize) -> bool) {
        let latitude = Latitude { is_direct: self.options.direct, ..Latitude::default() };
        let expected = bounds(&self.models[model], &inputs, latitude).expect("the graph has bounds");
        let mut unchanged = Vec::new();
        for (output, Bounded { tensor, .. }) in expected.iter().enumerate() {
            unchanged.extend(
                (0..tensor.len()).filter(|&at| is_unchanged(tensor.shape(), at)).map(|at| (output, at)),
            );
        }
        self.runs.push(Run { model, inputs, expected, unchanged });
    }

    fn vary_batch(&mut self, network: &Network, images: &Tensor, rng: &mut Rng) {
        let (dtype, shape) = (images.dtype(), images.shape());
        let (item, size) = (rng.usize(..shape[0]), images.len() / shape[0]);
        let values = [Values::NonFinite, Values::Outliers, Values::Extreme][rng.usize(..3)];
        let mut mixed = to_f64(&values.tensor(rng, dtype, shape.to_vec()));
        mixed[item * size..][..size].copy_from_slice(&to_f64(images)[item * size..][..size]);
        let is_of_item = |shape: &[usize], at| at / shape[1..].iter().product::<usize>() == item;
        self.add(0, vec![tensor_of(dtype, shape, &mixed)], is_of_item);
        if network.takes_any_batch {
            let alone = tensor_of(dtype, [&[1], &shape[1..]].concat(), &to_f64(images)[..size]);
            self.add(0, vec![alone], |_, _| true);
        }
    }

    fn mark_pixel(&mut self, network: &Network, image: &Tensor, rng: &mut Rng) {
        let pixel = |shape: &[usize], at: usize| match network.has_channels_first {
            true => [at / shape[3] % shape[2], at % shape[3]],
            false => [at / shape[3] / shape[2], at / shape[3] % shape[2]],
        };
        let (mut elements, first, in_every_channel) = (to_f64(image), rng.usize(..image.len()), rng.bool());
        let marker =
            if rng.bool() { MARKERS[rng.usize(..MARKERS.len())] } else { NON_FINITE[rng.usize(..3)] };
        let marked = pixel(image.shape(), first);
        for (at, element) in elements.iter_mut().enumerate() {
            if at == first || in_every_channel && pixel(image.shape(), at) == marked {
                *element = marker;
            }
        }
        let is_outside =
            |shape: &[usize], at| !zip(pixel(shape, at), marked).all(|(p, q)| network.field.holds(p, q));
        self.add(0, vec![tensor_of(image.dtype(), image.shape(), &elements)], is_outside);
    }

    /// The first thing that is wrong with the outputs of the runs.
    pub fn fault(&self, outputs: &[Vec<Tensor>], uses_winograd: bool) -> Option<String> {
        zip(&self.runs, outputs).enumerate().find_map(|(number, (run, got))| {
            let out_of_bounds = || {
                let mut all = zip(&run.expected, got).enumerate();
                all.find_map(|(output, (expected, got))| {
                    Some(format!("output {output}: {}", expected.fault(got)?))
                })
            };
            let fault = self.change(run, [&outputs[0], got], uses_winograd).or_else(out_of_bounds)?;
            Some(format!("run {number} with {:?}, {fault}", run.inputs))
        })
    }

    /// The same kernels on the same shapes must give the same bits. Other kernels may round otherwise,
    /// and a marker makes Winograd's method give way to the direct one around it.
    fn change(&self, run: &Run, [before, after]: [&[Tensor]; 2], uses_winograd: bool) -> Option<String> {
        let first = &self.runs[0];
        let shapes =
            |outputs: &[Tensor]| outputs.iter().map(|x| (x.dtype(), x.shape().to_vec())).collect::<Vec<_>>();
        if run.model != first.model && shapes(before) != shapes(after) {
            return Some(format!("the outputs are {after:?}, and were {before:?}"));
        }
        run.unchanged.first()?;
        let may_round = run.model != first.model
            || shapes(&run.inputs) != shapes(&first.inputs)
            || uses_winograd && Kind::of(self.seed) != Kind::Batch;
        let values = [before, after].map(|outputs| outputs.iter().map(to_f64).collect::<Vec<_>>());
        let widths = [first, run].map(|run| run.expected.iter().map(Bounded::widths).collect::<Vec<_>>());
        run.unchanged.iter().find_map(|&(output, at)| {
            let [old, new] = values.each_ref().map(|values| values[output][at]);
            let room = if may_round { widths[0][output][at] + widths[1][output][at] } else { 0.0 };
            let agrees = match after[output].dtype().is_float() {
                true => old == new || old.is_nan() && new.is_nan(),
                false => element(&before[output], at) == element(&after[output], at),
            };
            let is_close = room > 0.0 && (room.is_infinite() || (old - new).abs() <= room);
            (!agrees && !is_close)
                .then(|| format!("output {output}: element {at} has changed from {old:?} to {new:?}"))
        })
    }
}
