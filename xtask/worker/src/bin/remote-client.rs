//! One of a crowd of clients. It runs a model on a remote device and on this CPU, with other `f32`
//! inputs each time, and prints how many runs agreed to the bit.

use std::env;

use anyhow::{Result, bail};
use precast::{Dim, Input, LoadOptions, Model};

fn main() -> Result<()> {
    let Ok([_, artifact, device, keys, first, runs]) = <[_; 6]>::try_from(Vec::from_iter(env::args())) else {
        bail!("usage: remote-client ARTIFACT DEVICE KEYS FIRST RUNS");
    };
    let options = LoadOptions::new().threads(1);
    let here = Model::load_with(&artifact, &options)?;
    let there = Model::load_with(&artifact, &options.device(device).keys(keys))?;
    let port = &here.inputs()[0];
    let shape: Vec<_> =
        port.shape.iter().map(|size| if let Dim::Fixed(size) = size { *size } else { 1 }).collect();
    let (count, mut right) = (shape.iter().product::<usize>(), 0);
    for run in (first.parse::<usize>()?..).take(runs.parse()?) {
        let values: Vec<_> = (run * count..).take(count).map(|n| (n as f32).sin()).collect();
        let inputs = [Input::from_slice(&port.name, &shape, &values)];
        right += usize::from(there.run(&inputs)? == here.run(&inputs)?);
    }
    println!("{right}");
    Ok(())
}
