//! A device can be written through another path than the one that is being read.

use std::fs::File;

use rustix::fs::{Advice, fadvise};

use crate::host::HostResult;

/// Makes the next reads come from the device.
pub fn drop_cache(file: &File) -> HostResult<()> {
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}
