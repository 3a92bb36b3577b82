//! Giving a copy the bytes of its origin: at once where the pool can share blocks, and otherwise by copying them.

use anyhow::{Context, bail};
use keelstone_model::{Content, Origin, Problem};

use super::steps::Steps;
use crate::host::{HostResult, Image, Target};
use crate::labels::VolumeLabel;

impl Steps<'_> {
    /// Returns whether that has made the copy.
    pub(super) fn cut(&self, new: &VolumeLabel) -> HostResult<bool> {
        let is_beside =
            |origin: &&Origin| origin.peer.is_none() && self.job.pool.iter().any(|it| it.class == origin.class);
        let Some(origin) = self.job.order.origin.as_ref().filter(is_beside) else { return Ok(false) };
        let pool = self.pool()?;
        let from = match pool.find(origin.id)? {
            Image::Present(from) => from,
            Image::PoolAway(why) | Image::DiskAway(why) | Image::Damaged(why) => {
                bail!(Problem::new("SourceUnavailable", format!("its source cannot be read: {why}")))
            }
            Image::Absent => bail!(Problem::new("SourceUnavailable", "its source is not on this node")),
        };
        self.check(origin, &from, new)?;
        if let Some(path) = &self.job.origin_mount {
            self.host.flush(path).map_err(|error| {
                let why = format!("its source cannot be flushed: {error:#}; restart the pods that use the source");
                Problem::new("SourceUnavailable", why)
            })?;
        }
        let label = VolumeLabel { size: from.size, shares_blocks: true, ..new.clone() }.holding(&from, origin.job);
        if pool.cut(&label, &from)? {
            return Ok(true);
        }
        if new.snapshot.is_some() {
            pool.create(&VolumeLabel { size: from.size, ..new.clone() })?;
        }
        Ok(new.snapshot.is_some())
    }

    pub(super) fn fill(&self) -> HostResult<()> {
        let (origin, setup) =
            self.job.order.origin.as_ref().zip(self.job.origin_pool.as_ref()).context("it has no source")?;
        let (label, pinned) = (self.label()?, self.pin()?);
        // This job has its volume's lane, so nothing can attach that meanwhile.
        if label.snapshot.is_some() && self.pool()?.find_device(origin.copy)?.is_some() {
            let why =
                "the file pool's filesystem has no reflinks, so the snapshot is taken once no pod uses the volume";
            bail!(Problem::new("InUse", why));
        }
        let contents = self.host.open_origin(origin, setup)?;
        let from = contents.label().clone();
        self.check(origin, &from, label)?;
        if from.size > label.size {
            // A snapshot that has waited, or a volume whose growth has.
            return self.pool()?.grow(&VolumeLabel { size: from.size, ..label.clone() });
        }
        let filled = label.holding(&from, origin.job);
        if from.is_blank() && from.mirror.is_none() && label.is_untouched() {
            // Its source's space may hold what a stranger left there.
            return self.relabel(&filled);
        }
        // What a volume held beyond the snapshot's end is rolled back too.
        let length = if label.content == Content::Unused { from.size } else { label.size };
        let target = Target { device: pinned.device, length, is_zeroed: self.is_zeroed(label) };
        self.relabel(&VolumeLabel { filling: true, ..label.clone() })?;
        contents.pour(target, &self.job.progress)?;
        self.zero_leftovers(&filled, length)?;
        self.relabel(&filled)
    }

    /// Before anything is overwritten.
    fn check(&self, origin: &Origin, from: &VolumeLabel, to: &VolumeLabel) -> HostResult<()> {
        let is_plain = from.luks.is_none() && from.content != Content::Unused;
        let (reason, why) = match self.job.order.encrypted {
            _ if from.copy != origin.copy || !from.is_whole() => {
                ("SourceUnavailable", "its source is incomplete".into())
            }
            _ if to.snapshot.is_some() => return Ok(()),
            _ if from.size > self.job.order.size => {
                ("TooSmall", format!("its source has {}, and it has {}", from.size, self.job.order.size))
            }
            true if is_plain => ("NotEncrypted", "it is to be encrypted, and its source is not".into()),
            false if from.luks.is_some() => ("Encrypted", "its source is encrypted, and it is not to be".into()),
            _ => return Ok(()),
        };
        bail!(Problem::new(reason, why))
    }
}
