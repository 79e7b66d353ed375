//! One model under many settings of its schedules' knobs. The orders are answered in JSON:
//!
//! - `build {"precision": NAME, "knobs": {NAME: VALUE}}` gives these values to every site that offers
//!   them. It answers with the value and the alternatives of each site's knobs, and if no earlier build has
//!   the same code, with the new build's distance from the first one.
//! - `time ROUNDS` runs the builds in turn, on inputs that stay on the device. It answers with the
//!   microseconds of each, and its profile. The builds push each other's weights out of the device's cache,
//!   as a model's layers do.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::Instant;

use anyhow::{Result, bail};
use precast::{Model, Session, Tensor};
use precast_compiler::{Options, Precision, Site};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Job;
use crate::gpu::Subject;
use crate::orders::{milliseconds, warm_median};
use crate::resident::Resident;

const PROFILED_RUNS: usize = 3;

#[derive(Deserialize)]
struct Setting {
    precision: String,
    knobs: BTreeMap<String, usize>,
}

struct Sweep<'a> {
    job: &'a Job,
    subject: Subject<'a>,
    /// Those of every site that a build has had.
    keys: HashSet<String>,
    /// The fingerprints of each build's kernels.
    codes: HashSet<Vec<String>>,
    builds: Vec<(Model, Session)>,
    resident: Option<Resident<'a>>,
}

impl Sweep<'_> {
    fn build(&mut self, Setting { precision, knobs }: Setting) -> Result<Value> {
        let precision = match &*precision {
            "f32" => Precision::F32,
            "f16" => Precision::F16,
            "bf16" => Precision::Bf16,
            "tf32" => Precision::Tf32,
            _ => bail!("no precision is called {precision}"),
        };
        let choices = self.keys.iter().map(|key| (key.clone(), knobs.clone())).collect();
        let compiled = self.subject.compile(&Options { precision, choices, ..Options::default() })?;
        self.keys.extend(compiled.sites.iter().map(|site| site.key.clone()));
        let sites: Vec<_> = compiled.sites.iter().map(describe).collect();
        if !self.codes.insert(compiled.kernels.iter().map(|kernel| kernel.fingerprint()).collect()) {
            return Ok(json!({ "sites": sites }));
        }
        let model = self.subject.load(compiled)?;
        let resident = match &mut self.resident {
            Some(resident) => resident,
            none => none.insert(Resident::new(&model, self.job)?),
        };
        // From host memory, since the resident outputs still hold the right answer of the last build.
        let distance = distance(&model.run(&self.job.inputs())?, &resident.results)?;
        let mut session = model.session()?;
        resident.run(&model, &mut session)?;
        self.builds.push((model, session));
        Ok(json!({ "sites": sites, "distance": distance }))
    }

    fn time(&mut self, rounds: usize) -> Result<Value> {
        let Some(resident) = &mut self.resident else { bail!("nothing has been built") };
        let mut times = vec![Vec::new(); self.builds.len()];
        for _ in 0..rounds {
            for ((model, session), times) in self.builds.iter_mut().zip(&mut times) {
                let start = Instant::now();
                resident.run(model, session)?;
                times.push(milliseconds(start) * 1e3);
            }
        }
        let report = |((model, _), times): (&(Model, Session), _)| {
            let kernels: Value = model.profile(&self.job.inputs(), PROFILED_RUNS)?.to_json().parse()?;
            Ok(json!({ "us": warm_median(times), "kernels": kernels }))
        };
        self.builds.iter().zip(times).map(report).collect()
    }
}

fn describe(site: &Site) -> Value {
    let knobs = site.knobs.iter();
    let knobs = knobs.map(|knob| json!([knob.name, knob.chosen, knob.alternatives]));
    json!({ "key": site.key, "kernels": site.entry_points, "knobs": Vec::from_iter(knobs) })
}

/// The relative L2 distance of the first output, which holds `f32`. JSON has a NaN as null.
fn distance(found: &[Tensor], expected: &[Tensor]) -> Result<f64> {
    let (found, expected) = (found[0].values::<f32>()?, expected[0].values::<f32>()?);
    let apart: f64 = found.iter().zip(&*expected).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    Ok((apart / expected.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>()).sqrt())
}

pub fn serve(device: &str, job: &Job) -> Result<()> {
    let (start, subject) = (Instant::now(), Subject::new(device, job)?);
    let (keys, codes, builds) = Default::default();
    let mut sweep = Sweep { job, subject, keys, codes, builds, resident: None };
    println!("{}", milliseconds(start));
    for order in io::stdin().lines() {
        let answer = match order?.split_once(' ') {
            Some(("build", setting)) => (sweep.build(serde_json::from_str(setting)?))
                .unwrap_or_else(|error| json!({ "error": format!("{error:#}") })),
            Some(("time", rounds)) => sweep.time(rounds.parse()?)?,
            _ => bail!("the order is unknown"),
        };
        println!("{answer}");
    }
    Ok(())
}
