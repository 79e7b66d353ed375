//! precast, through its public API.

use std::time::Instant;

use anyhow::{Context, Result};
use precast::{Input, LoadOptions, Model, Session, Tensor};

use crate::Job;
use crate::orders::{answer, answer_profiled, answer_shared};

pub fn serve_shared(job: &Job) -> Result<()> {
    let start = Instant::now();
    let model = &Model::load_with(&job.model, &LoadOptions::new().threads(job.threads))?;
    let new_caller = || {
        let inputs = job.inputs();
        Ok(move || Ok(model.run(&inputs)?))
    };
    answer_shared(start, new_caller, |outputs| Ok(outputs.clone()))
}

pub fn serve(device: &str, job: &Job) -> Result<()> {
    let (inputs, start) = (job.inputs(), Instant::now());
    let model = Model::load_with(&job.model, &LoadOptions::new().device(device).threads(job.threads))?;
    let mut session = model.session()?;
    if job.tokens == 0 {
        let profile = |runs| Ok(model.profile(&inputs, runs)?.to_json().parse()?);
        return answer_profiled(start, || Ok(session.run(&inputs)?), profile, |outputs| Ok(outputs.clone()));
    }

    let (_, prompt) = job.inputs.iter().find(|(name, _)| name == "input_ids").context("no prompt")?;
    let length = prompt.shape()[1];
    let caches = model.outputs()[1..]
        .iter()
        .map(|port| (&*port.name, port.name.replace("present", "past_key_values")));
    let caches: Vec<_> = caches.collect();
    let pairs: Vec<_> = caches.iter().map(|(output, input)| (*output, input.as_str())).collect();
    session.feed_back(&pairs, Some(length + job.tokens))?;
    let run = || generate(&mut session, &inputs, length, job.tokens);
    answer(start, run, |tokens| Ok(vec![Tensor::new([tokens.len()], tokens.clone())?]))
}

/// The `count` likeliest tokens after a prompt of `length`, one step each.
fn generate(session: &mut Session, prompt: &[Input], length: usize, count: usize) -> Result<Vec<i64>> {
    session.reset();
    let mut tokens = vec![likeliest(&session.run(prompt)?[0])?];
    for position in (length as i64..).take(count - 1) {
        let (token, position) = ([tokens[tokens.len() - 1]], [position]);
        let step = [
            Input::from_slice("input_ids", &[1, 1], &token),
            Input::from_slice("position_ids", &[1, 1], &position),
        ];
        tokens.push(likeliest(&session.run(&step)?[0])?);
    }
    Ok(tokens)
}

fn likeliest(logits: &Tensor) -> Result<i64> {
    let values = logits.values::<f32>()?;
    let last = &values[values.len() - logits.shape()[2]..];
    let best = last
        .iter()
        .enumerate()
        .fold((0, f32::MIN), |best, (n, &logit)| if logit > best.1 { (n, logit) } else { best });
    Ok(best.0 as i64)
}
