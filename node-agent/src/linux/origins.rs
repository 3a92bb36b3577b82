//! Opening a copy's bytes, to pour them into another copy or to lend them to another node.

use std::fs::File;

use anyhow::{Context, bail, ensure};
use keelstone_model::{Bytes, Origin, Problem, Uuid};

use super::{Linux, devices};
use crate::host::{Contents, Host, HostResult, Image, OpenMode, Progress, Target};
use crate::labels::VolumeLabel;
use crate::pools::PoolSetup;
use crate::transfer::{self, Piece, Pieces, Reading};

/// A copy on this node.
pub struct Local<'a> {
    pub label: VolumeLabel,
    reading: Reading,
    host: &'a Linux,
    setup: &'a PoolSetup,
}

struct Opened<'a> {
    label: VolumeLabel,
    pieces: Box<dyn Pieces + 'a>,
    rate: Bytes,
}

impl Linux {
    fn whole_label(&self, setup: &PoolSetup, volume: Uuid) -> HostResult<VolumeLabel> {
        match self.pool(setup).find(volume)? {
            Image::Present(label) if label.is_whole() => Ok(label),
            Image::Present(_) | Image::Absent => bail!("it is incomplete or gone"),
            Image::PoolAway(why) | Image::DiskAway(why) | Image::Damaged(why) => bail!(why),
        }
    }

    pub fn open_copy<'a>(&'a self, setup: &'a PoolSetup, volume: Uuid) -> HostResult<Local<'a>> {
        let label = self.whole_label(setup, volume)?;
        let file = if setup.is_file {
            File::open(self.file_pool.image(&label))?
        } else {
            self.lvm_pool(setup).open(volume)?
        };
        Ok(Local { reading: Reading::new(file, label.size)?, label, host: self, setup })
    }

    pub(super) fn contents<'a>(&'a self, origin: &Origin, setup: &'a PoolSetup) -> HostResult<Box<dyn Contents + 'a>> {
        let opened: HostResult<(_, Box<dyn Pieces>)> = match &origin.peer {
            Some(peer) => transfer::borrow(&self.identity, peer, origin.id)
                .map(|(label, pieces)| (label, Box::new(pieces) as _))
                .with_context(|| format!("at {}", peer.endpoint)),
            None => self.open_copy(setup, origin.id).map(|local| (local.label.clone(), Box::new(local) as _)),
        };
        let unavailable = |error| Problem::new("SourceUnavailable", format!("its source cannot be read: {error:#}"));
        let (label, pieces) = opened.map_err(unavailable)?;
        Ok(Box::new(Opened { label, pieces, rate: self.copy_rate }))
    }
}

impl Pieces for Local<'_> {
    fn next(&mut self) -> HostResult<Piece<'_>> {
        let piece = self.reading.next()?;
        // One that is being deleted reads as zeros.
        if matches!(piece, Piece::End(_)) {
            ensure!(
                self.host.whole_label(self.setup, self.label.id)?.filled == self.label.filled,
                "the source has changed"
            );
        }
        Ok(piece)
    }
}

impl Contents for Opened<'_> {
    fn label(&self) -> &VolumeLabel {
        &self.label
    }

    fn pour(mut self: Box<Self>, target: Target, progress: &Progress) -> HostResult<()> {
        let file = devices::open(target.device, OpenMode::Exclusive)?;
        transfer::pour(self.pieces.as_mut(), &file, target, self.rate, progress)
    }
}
