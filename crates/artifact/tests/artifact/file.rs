//! Writing and reading, and every way for a file to be wrong.

use std::sync::LazyLock;

use bytes::Bytes;
use precast_artifact::*;
use twox_hash::XxHash3_64;

use crate::sample;

static SAMPLE: LazyLock<&[u8]> = LazyLock::new(|| write(&sample::artifact()).leak());

fn write(artifact: &Artifact) -> Vec<u8> {
    let mut bytes = Vec::new();
    artifact.write(&mut bytes).unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<(Artifact, Vec<Option<Plan>>), FormatError> {
    let file = ArtifactFile::parse(Bytes::copy_from_slice(bytes))?;
    let variants = (0..file.variants().len()).map(|n| file.variant(n, 2)).collect::<Result<Vec<_>, _>>()?;
    let plans = variants.iter().enumerate().map(|(n, variant)| file.plan(n, &variant.program));
    let plans = plans.collect::<Result<_, _>>()?;
    Ok((Artifact { interface: file.interface().clone(), variants }, plans))
}

fn find(bytes: &[u8], part: &[u8]) -> Vec<usize> {
    bytes.windows(part.len()).enumerate().filter(|(_, window)| *window == part).map(|(at, _)| at).collect()
}

/// The sample with some text replaced, and its checksums made right as `docs/artifact.md` says.
fn edited(from: &str, to: &str) -> Vec<u8> {
    let mut bytes = SAMPLE.to_vec();
    let at = find(&bytes, from.as_bytes())[0];
    bytes[at..][..from.len()].copy_from_slice(to.as_bytes());
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    let seal = |bytes: &mut [u8], at: usize, offset: usize, length: usize| {
        let pieces = bytes[offset..][..length].chunks(1 << 20);
        let hashes: Vec<_> = pieces.flat_map(|piece| XxHash3_64::oneshot(piece).to_le_bytes()).collect();
        bytes[at..at + 8].copy_from_slice(&XxHash3_64::oneshot(&hashes).to_le_bytes());
    };
    let table = 24 * (word(&bytes, 8) >> 32);
    for entry in (32..32 + table).step_by(24) {
        let (offset, length) = (word(&bytes, entry), word(&bytes, entry + 8));
        seal(&mut bytes, entry + 16, offset, length);
    }
    seal(&mut bytes, 24, 32, table);
    bytes
}

#[test]
fn what_is_written_is_read_back_and_always_the_same() {
    let bytes = write(&sample::artifact());
    assert!(is_artifact(&bytes) && bytes == write(&sample::artifact()));
    let plan = Some(Plan { arena_bytes: 192, offsets: vec![0, 0, 0, 0, 0, 0, 128, 0] });
    assert_eq!(read(&bytes), Ok((sample::artifact(), vec![plan.clone(), plan])));
}

#[test]
fn constants_are_aligned_stored_once_and_not_copied() {
    let bytes = Bytes::from(write(&sample::artifact()));
    let file = ArtifactFile::parse(bytes.clone()).unwrap();
    let offsets = |n| {
        let constants = file.variant(n, 1).unwrap().constants;
        [0, 1].map(|n| constants[n].as_ptr().addr() - bytes.as_ptr().addr())
    };
    assert_eq!([offsets(0), offsets(1)], [[16384, 16384 + 128], [16384, 16384 + 192]]);
}

#[test]
fn damage_to_one_variant_leaves_the_other_usable() {
    let mut bytes = SAMPLE.to_vec();
    bytes[find(&SAMPLE, &[0xb2; 8])[0]] = 0;
    let file = ArtifactFile::parse(bytes.into()).unwrap();
    assert_eq!(file.variant(0, 1).unwrap(), sample::artifact().variants[0]);
    assert!(file.variant(1, 1).unwrap_err().to_string().contains("damaged: the checksum of its weights"));
}

#[test]
fn threads_check_every_piece_of_a_long_constant() {
    let mut artifact = sample::artifact();
    artifact.variants[1].constants.push(vec![7; (4 << 20) + 5].into());
    let bytes = write(&artifact);
    assert!(read(&bytes).unwrap().0 == artifact);
    for from_end in [1, 3 << 20] {
        let mut bytes = bytes.clone();
        *bytes.iter_mut().nth_back(from_end - 1).unwrap() ^= 1;
        assert!(matches!(read(&bytes), Err(FormatError::Damaged(_))));
    }
}

#[test]
fn a_changed_byte_is_an_error_unless_it_is_padding() {
    let whole = read(&SAMPLE);
    let near_data = |&at: &usize| SAMPLE[at.saturating_sub(8)..=at].iter().any(|&byte| byte != 0);
    for at in (0..SAMPLE.len()).filter(near_data).filter(|at| *at < 400 || at % 7 == 0) {
        let mut bytes = SAMPLE.to_vec();
        bytes[at] ^= 1 << (at % 8);
        let outcome = read(&bytes);
        assert!(outcome.is_err() || (SAMPLE[at] == 0 && outcome == whole), "byte {at}");
    }
}

#[test]
fn a_short_long_foreign_or_newer_file_is_named_as_such() {
    for length in (1..100).chain([5000, SAMPLE.len() - 1]) {
        assert!(matches!(read(&SAMPLE[..length]), Err(FormatError::CutOff { .. })), "{length}");
    }
    assert!(matches!(read(&[*SAMPLE, &[0]].concat()), Err(FormatError::Damaged(_))));
    assert_eq!(read(b""), Err(FormatError::NotAnArtifact));
    assert_eq!(read(b"<!doctype html>"), Err(FormatError::NotAnArtifact));
    assert_eq!(read(&[&SAMPLE[..8], &[3], &SAMPLE[9..]].concat()), Err(FormatError::Newer(3)));
}

#[test]
fn nonsense_under_a_good_checksum_is_an_error() {
    for (from, to, message) in [
        ("\"entry_point\":0", "\"entry_point\":9", "entry point 9"),
        ("\"reserve\"", "\"migrate\"", "upgrade precast"),
        ("\"offsets\":[0", "\"offsets\":[8", "memory plan"),
        ("\"arena_bytes\":192", "\"arena_bytes\":128", "memory plan"),
        ("\"program\":1,\"plan\":2,", "\"program\":999999999, ", "names a section"),
        ("\"format\":\"elf\"", "\"format\":\"msl\"", "code format \"msl\" is unknown"),
        ("\"size\":[8", "\"size\":[0", "no work-items"),
    ] {
        let error = read(&edited(from, to)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_variant_of_an_unknown_target_can_be_skipped() {
    let file = ArtifactFile::parse(edited("\"x86-64\"", "\"spirv9\"").into()).unwrap();
    let found: Vec<_> =
        file.variants().into_iter().map(|variant| (variant.name, variant.target.is_some())).collect();
    assert_eq!(found, [("spirv9".to_owned(), false), ("x86-64-v4+vnni".to_owned(), true)]);
    assert!(matches!(file.variant(0, 1), Err(FormatError::Unknown(_))) && file.variant(1, 1).is_ok());
}

#[test]
fn a_full_disk_is_an_error() {
    assert!(sample::artifact().write(&mut [0; 10_000][..]).is_err());
}
