//! Any bytes are an artifact whose memory can be planned, or an error. No code is run.
#![no_main]

use precast_artifact::ArtifactFile;
use twox_hash::XxHash3_64;

fn checksum(section: &[u8]) -> [u8; 8] {
    let pieces: Vec<_> =
        section.chunks(1 << 20).flat_map(|piece| XxHash3_64::oneshot(piece).to_le_bytes()).collect();
    XxHash3_64::oneshot(&pieces).to_le_bytes()
}

/// Makes the length and the checksums right, or no change would get past them.
fn seal(file: &mut [u8]) -> Option<()> {
    let number = |file: &[u8], at: usize| Some(usize::from_le_bytes(*file.get(at..)?.first_chunk()?));
    let table = 32..32 + 24 * (number(file, 8)? >> 32);
    file.get(table.clone())?;
    for entry in table.clone().step_by(24) {
        let section = file.get(number(file, entry)?..).and_then(|rest| rest.get(..number(file, entry + 8)?));
        let sum = checksum(section.unwrap_or_default());
        file[entry + 16..entry + 24].copy_from_slice(&sum);
    }
    let end = [file.len().to_le_bytes(), checksum(&file[table])].concat();
    file[16..32].copy_from_slice(&end);
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    seal(&mut bytes);
    let Ok(file) = ArtifactFile::parse(bytes.into()) else { return };
    for n in 0..file.variants().len() {
        let Ok(variant) = file.variant(n, 1) else { continue };
        file.plan(n, &variant.program).ok();
        for size in [0, 3, i64::from(i32::MAX)] {
            variant.program.plan(&vec![size; variant.program.symbols.len()]);
        }
    }
});
