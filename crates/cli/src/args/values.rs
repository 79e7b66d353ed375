//! Reads the values of options, and says how to write those that it cannot read.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

/// The largest size of an axis.
const MAX_EXTENT: usize = i32::MAX as usize;

/// The pairs by name, unless one name has two values.
pub fn once_each<'a, T: PartialEq>(flag: &str, pairs: &'a [(String, T)]) -> Result<BTreeMap<&'a str, &'a T>> {
    let mut values = BTreeMap::new();
    for (name, value) in pairs {
        if values.insert(name.as_str(), value).is_some_and(|earlier| earlier != value) {
            bail!("{flag} gives {name:?} two values");
        }
    }
    Ok(values)
}

/// Splits `NAME=FILE`. Either may hold an `=` of its own, so the file that exists decides.
pub fn named_file(text: &str) -> (Option<&str>, &Path) {
    let splits = text.match_indices('=').map(|(at, _)| (Some(&text[..at]), Path::new(&text[at + 1..])));
    let readings: Vec<_> = splits.chain([(None, Path::new(text))]).collect();
    *readings.iter().find(|(_, path)| path.exists()).unwrap_or(&readings[0])
}

fn size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse().ok().filter(|&size| size <= MAX_EXTENT);
    size.ok_or_else(|| format!("`{text}` is not a size from 0 to {MAX_EXTENT}"))
}

pub fn dim(text: &str) -> Result<(String, usize), String> {
    let (name, value) = text.rsplit_once('=').ok_or("write it as NAME=N, as in batch=1")?;
    Ok((name.into(), size(value)?))
}

pub fn shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (input, sizes) = text.rsplit_once('=').ok_or("write it as INPUT=SHAPE, as in image=1x3x224x224")?;
    // Shapes are often pasted from Python or from `inspect`.
    let sizes = sizes.trim_matches(['[', ']', '(', ')']).split_terminator(['x', 'X', '×', ',']);
    Ok((input.into(), sizes.map(size).collect::<Result<_, _>>()?))
}

pub fn constant(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (input, path) = named_file(text);
    Ok((input.ok_or("write it as INPUT=TENSOR, as in axes=axes.npy")?.into(), path.into()))
}

pub fn threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse()
        .ok()
        .filter(|threads: &NonZeroUsize| threads.get() <= 1024)
        .ok_or("it must be a number from 1 to 1024")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    Duration::try_from_secs_f64(amount(text)?).map_err(|_| "that is too long")
}

/// A number that is finite and not negative.
pub fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("it must be a number, 0 or more")
}

pub fn pool(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text.split_once('=').ok_or("write it as NAME=BYTES, as in sram=256K")?;
    let slip = || format!("`{size}` is not a number of bytes, such as 4096, 0x1000, 64K or 1M");
    Ok((name.into(), bytes(&size.to_lowercase()).ok_or_else(slip)?))
}

fn bytes(text: &str) -> Option<usize> {
    if let Some(digits) = text.strip_prefix("0x") {
        return usize::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(unit)
}

pub fn field(text: &str) -> Result<(String, String), &'static str> {
    let (tensor, field) = text.rsplit_once('=').ok_or("write it as TENSOR=FIELD, as in Identity=output")?;
    Ok((tensor.into(), field.into()))
}
