//! What a thin volume costs its LVM pool. The controller's accounting and the agent's thin pool both follow this.

use serde::{Deserialize, Serialize};

use crate::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThinLimits {
    /// How much may be promised for each byte that exists, in percent. At least 100.
    pub overcommit: u32,
    /// The use, in percent, at which the thin pool is grown, or closed if it cannot be.
    pub data_threshold: u32,
    pub metadata_threshold: u32,
}

impl Default for ThinLimits {
    fn default() -> Self {
        Self { overcommit: 100, data_threshold: 80, metadata_threshold: 80 }
    }
}

impl ThinLimits {
    /// Bytes promised for each byte of metadata: twice what mapping every block takes.
    const PER_METADATA_BYTE: u64 = 1024;

    /// The data space that stands behind volumes of this size.
    pub fn data_for(self, size: Bytes) -> Bytes {
        scale(size, 100, self.overcommit.into())
    }

    /// The most that may be promised on this much data space.
    pub fn promise_on(self, data: Bytes) -> Bytes {
        scale(data, self.overcommit.into(), 100)
    }

    pub fn metadata_for(size: Bytes) -> Bytes {
        Bytes(size.0 / Self::PER_METADATA_BYTE)
    }

    pub fn cost(self, size: Bytes) -> Bytes {
        self.data_for(size) + Self::metadata_for(size)
    }

    /// The largest size that costs no more than `room`.
    pub fn affords(self, room: Bytes) -> Bytes {
        let overcommit = u64::from(self.overcommit);
        scale(room, Self::PER_METADATA_BYTE * overcommit, 100 * Self::PER_METADATA_BYTE + overcommit)
    }
}

fn scale(size: Bytes, times: u64, over: u64) -> Bytes {
    Bytes((u128::from(size.0) * u128::from(times) / u128::from(over.max(1))).try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_offered_can_be_paid_for_and_little_is_left() {
        for overcommit in [100, 101, 150, 1000, 10_000] {
            let limits = ThinLimits { overcommit, ..ThinLimits::default() };
            for room in [Bytes::ZERO, Bytes(4097), Bytes::mib(1004), Bytes::gib(1 << 20)] {
                let cost = limits.cost(limits.affords(room));
                assert!(cost <= room && room - cost < Bytes(4), "{overcommit}%: {room} pays {cost}");
            }
        }
    }
}
