//! Takes orders from standard input, and times an engine as they say.

use std::io;
use std::path::Path;
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use precast::Tensor;
use precast_tensor::file::{Role, write_set};
use serde_json::Value;

/// The numbers that answer an order, and the result of its last run.
type Timed<T> = (Vec<f64>, T);

/// Answers orders for an engine with one caller. `tensors` reads a run's result.
pub fn answer<T>(
    load_start: Instant,
    run: impl FnMut() -> Result<T>,
    tensors: impl Fn(&T) -> Result<Vec<Tensor>>,
) -> Result<()> {
    answer_profiled(load_start, run, no_profile, tensors)
}

/// As [`answer`], where `profile` gives the kernels' times over a number of runs.
pub fn answer_profiled<T>(
    load_start: Instant,
    run: impl FnMut() -> Result<T>,
    profile: impl Fn(usize) -> Result<Value>,
    tensors: impl Fn(&T) -> Result<Vec<Tensor>>,
) -> Result<()> {
    answer_all(load_start, run, |_, _| bail!("this engine has one caller"), profile, tensors)
}

fn no_profile(_runs: usize) -> Result<Value> {
    bail!("this engine has no profile")
}

/// Answers orders for an engine that threads share. Each gets its way to run from `new_caller`.
pub fn answer_shared<T: Send, Caller: FnMut() -> Result<T>>(
    load_start: Instant,
    new_caller: impl Fn() -> Result<Caller> + Sync,
    tensors: impl Fn(&T) -> Result<Vec<Tensor>>,
) -> Result<()> {
    answer_all(load_start, new_caller()?, |count, limit| call(&new_caller, count, limit), no_profile, tensors)
}

fn answer_all<T>(
    load_start: Instant,
    mut run: impl FnMut() -> Result<T>,
    call: impl Fn(usize, f64) -> Result<Timed<T>>,
    profile: impl Fn(usize) -> Result<Value>,
    tensors: impl Fn(&T) -> Result<Vec<Tensor>>,
) -> Result<()> {
    println!("{}", milliseconds(load_start));
    let mut last = None;
    for order in io::stdin().lines() {
        let (numbers, result) = match order?.split_once(' ') {
            Some(("time", seconds)) => {
                let (times, result) = repeat(&mut run, Instant::now(), seconds.parse()?)?;
                (vec![warm_median(times)], result)
            }
            Some(("call", arguments)) => {
                let (count, seconds) = arguments.split_once(' ').context("`call` takes two numbers")?;
                call(count.parse()?, seconds.parse()?)?
            }
            Some(("profile", runs)) => {
                println!("{}", profile(runs.parse()?)?);
                continue;
            }
            Some(("save", path)) => {
                let result = last.take().context("nothing has run")?;
                save(Path::new(path), tensors(&result)?)?;
                (vec![0.0], result)
            }
            _ => bail!("the order is unknown"),
        };
        last = Some(result);
        println!("{}", numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

pub fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// Runs until `seconds` after `start`, and gives each run's time. A result is held until the next has
/// returned, as a caller's would be.
fn repeat<T>(mut run: impl FnMut() -> Result<T>, start: Instant, seconds: f64) -> Result<Timed<T>> {
    let (mut times, mut held) = (Vec::new(), None);
    loop {
        let called = Instant::now();
        held.replace(run()?);
        times.push(milliseconds(called));
        if let Some(result) = held.take_if(|_| start.elapsed().as_secs_f64() >= seconds) {
            return Ok((times, result));
        }
    }
}

pub fn warm_median(mut times: Vec<f64>) -> f64 {
    let mut warm = times.split_off(usize::from(times.len() > 1));
    warm.sort_by(f64::total_cmp);
    (warm[(warm.len() - 1) / 2] + warm[warm.len() / 2]) / 2.0
}

/// Has `count` threads run in a closed loop. Gives the time until the last returned, and then every run's.
fn call<T: Send, Caller: FnMut() -> Result<T>>(
    new_caller: &(impl Fn() -> Result<Caller> + Sync),
    count: usize,
    seconds: f64,
) -> Result<Timed<T>> {
    let (all_warm, start) = (Barrier::new(count), OnceLock::new());
    let caller = || {
        let warm = new_caller().and_then(|mut run| run().map(|_| run));
        all_warm.wait();
        let start = *start.get_or_init(Instant::now);
        repeat(warm?, start, seconds).map(|timed| (milliseconds(start), timed))
    };
    let callers = thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(caller)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a caller panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    let whole = callers.iter().map(|(end, _)| *end).fold(0.0, f64::max);
    let times = callers.iter().flat_map(|(_, (times, _))| times.iter().copied());
    let numbers = [whole].into_iter().chain(times).collect();
    let (_, (_, result)) = callers.into_iter().next().context("there are no callers")?;
    Ok((numbers, result))
}

fn save(path: &Path, tensors: Vec<Tensor>) -> Result<()> {
    let tensors: Vec<_> =
        tensors.into_iter().enumerate().map(|(n, x)| (n.to_string(), crate::tensors::inner(&x))).collect();
    let named: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    Ok(write_set(path, Role::Output, &named)?)
}
