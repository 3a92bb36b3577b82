//! Finding the regions in which two copies differ, from checksums that each node makes of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, ensure};
use keelstone_model::Bytes;
use ring::digest::{SHA256, digest};

use super::pieces::ZEROS;
use crate::host::{Differences, HostResult, Progress, REGION};
use crate::page_cache::drop_cache;

pub type Sum = [u8; 32];
/// One for each region, in order.
pub type Sums = Box<dyn Iterator<Item = HostResult<Sum>>>;

/// These two spare an empty volume the hashing, and have a region that cannot be read written anew.
const EMPTY: Sum = [0; 32];
const UNREADABLE: Sum = [0xff; 32];
/// After this many regions the page cache is emptied.
const STRETCH: u64 = 64;

pub fn local_sums(file: File, size: Bytes) -> HostResult<Sums> {
    let mut buffer = vec![0; usize::try_from(REGION.0)?];
    Ok(Box::new((0..size.0.div_ceil(REGION.0)).map(move |region| {
        // Writes reach the device past the cache, so what an earlier reader left there is old.
        if region % STRETCH == 0 {
            drop_cache(&file)?;
        }
        Ok(match file.read_exact_at(&mut buffer, region * REGION.0) {
            Err(_) => UNREADABLE,
            Ok(()) if buffer == ZEROS => EMPTY,
            Ok(()) => digest(&SHA256, &buffer).as_ref().try_into()?,
        })
    })))
}

/// The copies may be written meanwhile, if both get every write: what they then differ in, they differed in before.
pub fn compare([mut left, mut right]: [Sums; 2], size: Bytes, progress: &Progress) -> HostResult<Differences> {
    let differs = |region: u64| {
        ensure!(!progress.is_cancelled(), "the comparison was called off");
        let [left, right] = [&mut left, &mut right].map(|sums| sums.next().context("the checksums end too soon")?);
        let (left, right) = (left?, right?);
        progress.set_copied(Bytes((region + 1) * REGION.0));
        Ok(left != right || left == UNREADABLE)
    };
    (0..size.0.div_ceil(REGION.0)).map(differs).collect::<HostResult<_>>().map(Differences)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::pieces::tests::{SIZE, file_with};

    #[test]
    fn only_regions_that_differ_or_cannot_be_read_are_named() {
        let files =
            [file_with(&[(7, 1, 9), (2 << 20, 1, 1), (69 << 20, 3, 1)]), file_with(&[(7, 1, 9), (5 << 20, 1, 1)])];
        let size = SIZE + REGION;
        let sums = files.map(|file| local_sums(file, size).unwrap());
        let Differences(regions) = compare(sums, size, &Progress::default()).unwrap();
        let named: Vec<u64> = (0..).zip(regions).filter_map(|(region, differs)| differs.then_some(region)).collect();
        assert_eq!(named, [2, 5, 69, SIZE.0 / REGION.0]);
    }
}
