//! One build of the whole model, timed site by site against another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use precast_compiler::{Compiled, Site};
use precast_device::Device;
use precast_runtime::{Input, LoadOptions, Model, Session};
use precast_tensor::Tensor;

use super::search::Ratio;
use crate::{Difference, Error};

const FEWEST_ROUNDS: usize = 9;
const SHORTEST_CONTEST: Duration = Duration::from_millis(200);

pub struct Trial {
    pub sites: BTreeMap<String, Site>,
    /// The fingerprints of each site's kernels.
    pub code: BTreeMap<String, Vec<String>>,
    pub weight_bytes: usize,
    pub model: Model,
    session: Session,
}

/// The seconds and the arithmetic of one site in one run.
type Cost = (f64, f64);

impl Trial {
    /// `assemble` makes the artifact.
    pub fn new(
        compiled: Compiled,
        device: &Arc<dyn Device>,
        assemble: impl FnOnce(Compiled) -> Result<Bytes, Error>,
    ) -> Result<Self, Error> {
        let code = |site: &Site| {
            let kernels = compiled.kernels.iter().filter(|kernel| site.entry_points.contains(&kernel.name));
            (site.key.clone(), kernels.map(|kernel| kernel.fingerprint()).collect())
        };
        let code = compiled.sites.iter().map(code).collect();
        let sites = compiled.sites.iter().map(|site| (site.key.clone(), site.clone())).collect();
        let model = Model::load(assemble(compiled)?, device.clone(), &LoadOptions::default())?;
        Ok(Self {
            sites,
            code,
            weight_bytes: model.variant().constant_bytes,
            session: model.session()?,
            model,
        })
    }

    pub fn outputs(&mut self, inputs: &[Input]) -> Result<Vec<Tensor>, Error> {
        self.session.reset();
        Ok(self.session.run(inputs)?)
    }

    /// The number of the program that the last run took.
    pub fn program_number(&self) -> usize {
        self.session.program_number()
    }

    /// Whether it runs, and gives what `expected` holds.
    pub fn gives(&mut self, inputs: &[Input], expected: &[Tensor], tolerance: f64) -> bool {
        let agrees = |(found, expected): (&Tensor, &Tensor)| {
            Difference::between(found, expected).is_within(tolerance, found.dtype())
        };
        self.outputs(inputs).is_ok_and(|outputs| outputs.iter().zip(expected).all(agrees))
    }

    /// Each site's share of the time of one run.
    pub fn shares(&mut self, inputs: &[Input]) -> Result<BTreeMap<String, f64>, Error> {
        let (costs, whole) = self.profile(inputs)?;
        Ok(costs.into_iter().map(|(key, (seconds, _))| (key, seconds / whole)).collect())
    }

    /// The cost of each site that runs, and the seconds of the whole.
    fn profile(&mut self, inputs: &[Input]) -> Result<(BTreeMap<String, Cost>, f64), Error> {
        let steps = self.session.profile(inputs)?;
        let cost = |site: &Site| {
            let own = steps.iter().filter(|step| site.entry_points.contains(&step.entry_point));
            let cost = own.fold((0.0, 0.0), |sum, step| {
                (sum.0 + step.duration.as_secs_f64(), sum.1 + step.flops as f64)
            });
            (cost.0 > 0.0).then(|| (site.key.clone(), cost))
        };
        Ok((
            self.sites.values().filter_map(cost).collect(),
            steps.iter().map(|step| step.duration.as_secs_f64()).sum(),
        ))
    }

    /// Each site's time as a share of its time in `reference`, over rounds in which the two take
    /// turns, so that a slow spell of the machine cancels.
    pub fn against(
        &mut self,
        reference: &mut Trial,
        inputs: &[Input],
    ) -> Result<BTreeMap<String, Ratio>, Error> {
        // By the operation, since a kernel that two sites share in one build only would count twice there.
        let rate = |(seconds, flops): Cost| seconds / flops.max(1.0);
        let (mut ratios, start) = (BTreeMap::<_, Vec<_>>::new(), Instant::now());
        for _ in (0..).take_while(|&round| round < FEWEST_ROUNDS || start.elapsed() < SHORTEST_CONTEST) {
            let (theirs, ours) = (reference.profile(inputs)?.0, self.profile(inputs)?.0);
            for (key, cost) in ours {
                let ratio = theirs.get(&key).map(|&theirs| rate(cost) / rate(theirs));
                ratios.entry(key).or_default().extend(ratio);
            }
        }
        let summarise = |(key, mut ratios): (String, Vec<f64>)| {
            ratios.sort_by(f64::total_cmp);
            let [median, slow] = [5, 8].map(|tenths| ratios.get(ratios.len() * tenths / 10).copied());
            Some((key, Ratio { median: median?, slow: slow? }))
        };
        Ok(ratios.into_iter().filter_map(summarise).collect())
    }
}
