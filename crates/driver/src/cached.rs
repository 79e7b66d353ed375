//! Compiles a model only if the cache has no artifact made from the same bytes in the same way.
//!
//! Which other files a model's weights lie in shows only when it is imported. So the cache keeps
//! their names under the key of the model's own file, and the artifact under the key of them all.

use std::hash::{Hash, Hasher};

use bytes::Bytes;
use precast_artifact::ArtifactFile;
use precast_cache::Cache;
use twox_hash::XxHash3_128;

use crate::build::{build, to_bytes};
use crate::isolate::isolated;
use crate::tune::Winners;
use crate::{Error, Options, Source};

/// The bytes of a model's artifact. A hit needs no C compiler.
pub fn compile_cached(source: &Source, options: &Options) -> Result<Bytes, Error> {
    let cache = Cache::from_environment();
    // Only compiling tunes, links, and writes the files that `emit` asks for.
    let searched =
        cache.as_ref().filter(|_| options.emit.is_none() && options.tuning.is_none() && !options.verbose);
    if let Some(artifact) = searched.and_then(|cache| find(cache, key_of_model(source, options), source)) {
        return Ok(artifact);
    }
    isolated(|| {
        let imported = source.import(options, &[])?;
        let artifact = build(&imported, options)?;
        let (names, contents): (Vec<_>, Vec<_>) = imported.external.into_iter().unzip();
        let stored = cache.and_then(|cache| {
            options.progress.report("writing to the cache", 0, 0);
            let key = key_of_model(source, options);
            let stored = cache.put(key_of(&(key, contents)), |file| artifact.write(file))?;
            cache.put(key, |file| Ok(serde_json::to_writer(file, &names)?));
            Some(stored)
        });
        stored.map_or_else(|| to_bytes(&artifact), Ok)
    })
}

fn find(cache: &Cache, key: u128, source: &Source) -> Option<Bytes> {
    let names: Vec<String> = serde_json::from_slice(&cache.get(key)?).ok()?;
    let contents: Vec<_> = names.iter().map(|name| source.external_data(name).ok()).collect::<Option<_>>()?;
    let bytes = cache.get(key_of(&(key, contents)))?;
    // A damaged entry is a miss, and so is written again.
    let file = ArtifactFile::parse(bytes.clone()).ok()?;
    (0..file.variants().len()).all(|variant| file.variant(variant, 1).is_ok()).then_some(bytes)
}

fn key_of_model(source: &Source, options: &Options) -> u128 {
    // No `..`: a new option must not be forgotten here.
    let Options {
        targets: _,
        dims,
        shapes,
        declared,
        constants,
        precision,
        direct,
        debug,
        cc,
        linker,
        vtcm: _,
        verbose: _,
        tuning: _,
        device: _,
        emit: _,
        progress: _,
        notes: _,
    } = options;
    let targets = options.distinct_targets();
    let winners: Vec<_> = targets.iter().map(|target| Winners::of(target, options).load()).collect();
    let how = (targets, winners, dims, shapes, declared, constants, precision, direct, debug, cc);
    let linking = (linker, precast_emit::ambient_linker());
    key_of(&(env!("PRECAST_BUILD"), std::env::consts::OS, how, linking, source.bytes()))
}

fn key_of(value: &impl Hash) -> u128 {
    struct Wide(XxHash3_128);

    impl Hasher for Wide {
        fn write(&mut self, bytes: &[u8]) {
            self.0.write(bytes);
        }

        fn finish(&self) -> u64 {
            self.0.finish_128() as u64
        }
    }

    let mut hasher = Wide(XxHash3_128::new());
    value.hash(&mut hasher);
    hasher.0.finish_128()
}
