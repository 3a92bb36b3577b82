//! What is stored with the data, so that disks describe themselves. `docs/formats.md` has the layout.

use keelstone_model::{Bytes, Content, Uuid, VolumeName, VolumeOrder};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeLabel {
    pub cluster: Uuid,
    pub id: Uuid,
    /// Random for each copy that is ever made, so an empty one cannot pass for the one that was lost.
    pub copy: Uuid,
    pub name: VolumeName,
    pub claim: String,
    pub size: Bytes,
    pub thin: bool,
    pub content: Content,
}

impl VolumeLabel {
    pub fn new(order: &VolumeOrder, copy: Uuid) -> Self {
        let VolumeOrder { cluster, id, name, claim, size, thin, .. } = order.clone();
        Self { cluster, id, copy, name, claim, size, thin, content: Content::Unused }
    }

    pub fn with_content(&self, content: Content) -> Self {
        Self { content, ..self.clone() }
    }
}

/// The label of a disk that is claimed for whole-disk volumes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskLabel {
    pub cluster: Uuid,
    /// Also the GUID of the partition table.
    pub id: Uuid,
    /// The LocalDisk's name, which from now on does not depend on the hardware.
    pub name: String,
    /// The size of the partition, which starts at [`DiskLabel::MARGIN`].
    pub usable: Bytes,
    pub state: Tenancy,
}

impl DiskLabel {
    /// Kept free at each end, for the partition table and this label.
    pub const MARGIN: Bytes = Bytes::mib(1);

    pub fn with_state(&self, state: Tenancy) -> Self {
        Self { state, ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tenancy {
    /// The partition table may not be written yet.
    Preparing,
    Wiping {
        done: Bytes,
    },
    Free,
    Volume(VolumeLabel),
}
