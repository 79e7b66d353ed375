//! What tuning has found for one target on one kind of device, kept in the cache for every model.

use precast_access::Readers;
use precast_artifact::Target;
use precast_cache::{Cache, Key};
use precast_compiler::Choices;
use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use crate::Options;

/// Later releases read this format, and find it under the same key.
const VERSION: u32 = 1;

/// A table of choices in the cache.
pub struct Winners {
    cache: Option<Cache>,
    /// The target and the device.
    scope: String,
    /// The same for a processor that has no name, as Arm's under Linux had none in release 0.1.0.
    unnamed_scope: String,
}

impl Winners {
    pub fn of(target: &Target, options: &Options) -> Self {
        let device =
            options.tuned_device().map(|device| device.attributes().description.clone()).unwrap_or_default();
        let (scope, unnamed_scope) =
            (format!("{target} on {device}"), format!("{target} on {} processor", target.arch));
        Self { cache: Cache::from_environment(), scope, unnamed_scope }
    }

    fn key(scope: &str) -> Key {
        Key::from_digest(XxHash3_128::oneshot(format!("tuning {VERSION} for {scope}").as_bytes()))
    }

    /// The table, which is empty if it is missing or damaged. It only chooses among schedules that are
    /// all right, so it does not matter who wrote it.
    pub fn load(&self) -> Choices {
        let table = |scope: &str| parse(&self.cache.as_ref()?.get_untrusted(&Self::key(scope))?);
        table(&self.scope).or_else(|| table(&self.unnamed_scope)).unwrap_or_default()
    }

    /// Adds to the table as it is now, since another process may be tuning too. Says whether it could.
    pub fn add(&self, sites: Choices) -> bool {
        let mut choices = self.load();
        choices.extend(sites);
        let table = json!({ "version": VERSION, "scope": self.scope, "choices": choices });
        let put = |cache: &Cache| {
            cache.put(&Self::key(&self.scope), &Readers::EVERYONE, |file| {
                Ok(serde_json::to_writer_pretty(file, &table)?)
            })
        };
        self.cache.as_ref().and_then(put).is_some()
    }
}

fn parse(text: &[u8]) -> Option<Choices> {
    let mut table: Value =
        serde_json::from_slice(text).ok().filter(|table: &Value| table["version"] == VERSION)?;
    serde_json::from_value(table["choices"].take()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_of_version_1_is_still_found_and_read() {
        assert_eq!(
            Winners::key("x86-64-v3 on Some CPU"),
            Key::from_digest(0xea00b1c545c0aa7a5d4bfbeac299b3f3)
        );
        let choices = parse(include_bytes!("../../tests/tuning-v1.json")).unwrap();
        assert_eq!(choices.values().map(|knobs| knobs["unroll"]).collect::<Vec<_>>(), [1]);
        assert_eq!([&b"[]"[..], b"{\"version\": 2, \"choices\": {}}", b"{"].map(parse), [None, None, None]);
    }
}
