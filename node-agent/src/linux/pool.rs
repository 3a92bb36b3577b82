//! The file pool: a folder for each volume, holding its image and its label.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, bail, ensure};
use keelstone_model::{Bytes, Uuid};
use rustix::fs::{FallocateFlags, RenameFlags, fallocate, renameat_with, statvfs};
use serde::{Deserialize, Serialize};

use super::files::{self, Undecodable, if_found};
use crate::host::{HostResult, Image, PoolFacts};
use crate::labels::VolumeLabel;
use crate::options::FilePoolOption;

const LABEL: &str = "label.json";
/// Kubelet starts to evict pods when less than this share of the filesystem that holds images is free.
const RESERVE_PERCENT: u64 = 15;
/// When the filesystem is the limit, the pool's size moves in such steps, so that it is not always changing.
const SIZE_STEP: Bytes = Bytes::mib(64);

/// Kept both in the pool and beside the ledger. Together they tell an unmounted pool from an empty one.
#[derive(Serialize, Deserialize, PartialEq)]
struct Marker {
    id: Uuid,
}

impl Marker {
    fn read(path: &Path) -> HostResult<Option<Self>> {
        let read = || anyhow::Ok(if_found(fs::read(path))?.map(|bytes| files::decode(&bytes)).transpose()?);
        read().with_context(|| format!("cannot use {}", path.display()))
    }
}

pub(super) struct FilePool {
    option: FilePoolOption,
    marker: PathBuf,
    reminder: PathBuf,
    /// No volume is made before the first survey, so the drafts found then are a crash's leavings.
    swept: Once,
}

pub(super) fn image_name(copy: Uuid) -> String {
    format!("{copy}.img")
}

impl FilePool {
    pub(super) fn new(option: FilePoolOption, state_dir: &Path) -> Self {
        let (marker, reminder) = (option.path.join("keelstone-pool.json"), state_dir.join("file-pool.json"));
        Self { option, marker, reminder, swept: Once::new() }
    }

    fn folder(&self, volume: Uuid) -> PathBuf {
        self.option.path.join(volume.to_string())
    }

    fn draft(&self, volume: Uuid) -> PathBuf {
        self.folder(volume).with_extension("new")
    }

    pub(super) fn image(&self, label: &VolumeLabel) -> PathBuf {
        self.folder(label.id).join(image_name(label.copy))
    }

    fn away(&self) -> String {
        let (path, reminder) = (self.option.path.display(), self.reminder.display());
        format!("{path} does not hold the file pool; mount its filesystem, or if it is gone for good remove {reminder}")
    }

    fn is_here(&self) -> HostResult<bool> {
        let marker = Marker::read(&self.marker)?;
        Ok(marker.is_some() && marker == Marker::read(&self.reminder)?)
    }

    /// With no pool remembered, whichever is at the path becomes the node's, or a new one is made.
    fn establish(&self) -> HostResult<()> {
        if !self.reminder.try_exists()? {
            let marker = Marker::read(&self.marker)?.unwrap_or(Marker { id: Uuid::new_v4() });
            if !self.marker.try_exists()? {
                files::make_private_folder(&self.option.path)?;
                files::replace(&self.marker, &marker)?;
            }
            files::replace(&self.reminder, &marker)?;
        }
        ensure!(self.is_here()?, self.away());
        Ok(())
    }

    pub(super) fn survey(&self) -> HostResult<PoolFacts> {
        self.establish()?;
        self.swept.call_once(|| {
            self.remove_drafts().unwrap_or_else(|error| tracing::warn!("cannot remove half-made volumes: {error}"));
        });
        let (mut images, mut allocated) = (Vec::new(), Bytes::ZERO);
        for entry in fs::read_dir(&self.option.path)? {
            let id = entry?.file_name().to_str().and_then(|name| name.parse().ok());
            if let Some(Ok(Image::Present(label))) = id.map(|id| self.find(id)) {
                // What an image has not allocated, through thinness or discards, is still promised to it.
                let blocks = if_found(fs::metadata(self.image(&label)))?.map_or(0, |image| image.blocks());
                allocated = allocated + Bytes(blocks * 512).min(label.size);
                images.push(label);
            }
        }
        let filesystem = statvfs(&self.option.path)?;
        let bytes = |blocks: u64| Bytes(blocks.saturating_mul(filesystem.f_frsize));
        let reserve = bytes(filesystem.f_blocks / 100 * RESERVE_PERCENT);
        let possible = (bytes(filesystem.f_bavail) + allocated - reserve).round_down(SIZE_STEP);
        Ok(PoolFacts { total: self.option.size.min(possible), images })
    }

    pub(super) fn find(&self, volume: Uuid) -> HostResult<Image> {
        let path = self.folder(volume).join(LABEL);
        let Some(bytes) = if_found(fs::read(&path)).with_context(|| format!("cannot read {}", path.display()))? else {
            return Ok(if self.folder(volume).try_exists()? {
                Image::Damaged(format!("{} is missing", path.display()))
            } else if self.is_here()? {
                Image::Absent
            } else {
                Image::PoolAway(self.away())
            });
        };
        let label: VolumeLabel = match files::decode(&bytes) {
            Ok(label) => label,
            Err(error @ Undecodable::Newer(_)) => bail!("cannot use {}: {error}", path.display()),
            Err(error) => return Ok(Image::Damaged(format!("cannot use {}: {error}", path.display()))),
        };
        let image = self.image(&label);
        Ok(match if_found(fs::metadata(&image))?.map(|image| Bytes(image.len())) {
            _ if label.id != volume => Image::Damaged(format!("{} is another volume's", path.display())),
            Some(size) if size >= label.size => Image::Present(label),
            Some(_) => Image::Damaged(format!("{} has been cut short", image.display())),
            None => Image::Damaged(format!("{} is missing", image.display())),
        })
    }

    pub(super) fn create(&self, label: &VolumeLabel) -> HostResult<()> {
        let (draft, folder) = (self.draft(label.id), self.folder(label.id));
        let make = || -> std::io::Result<()> {
            if_found(fs::remove_dir_all(&draft))?;
            fs::DirBuilder::new().mode(0o700).create(&draft)?;
            let image = File::create_new(draft.join(image_name(label.copy)))?;
            if label.thin {
                image.set_len(label.size.0)?;
            } else {
                fallocate(&image, FallocateFlags::empty(), 0, label.size.0)?;
            }
            // One journal commit then covers all three, and the later syncs find nothing to do.
            files::write_synced(&draft.join(LABEL), label)?;
            image.sync_all()?;
            File::open(&draft)?.sync_all()?;
            renameat_with(rustix::fs::CWD, &draft, rustix::fs::CWD, &folder, RenameFlags::NOREPLACE)?;
            files::sync_parent(&folder)
        };
        make().inspect_err(|_| drop(fs::remove_dir_all(&draft))).with_context(|| folder.display().to_string())
    }

    pub(super) fn relabel(&self, label: &VolumeLabel) -> HostResult<()> {
        let path = self.folder(label.id).join(LABEL);
        files::replace(&path, label).with_context(|| path.display().to_string())
    }

    pub(super) fn remove(&self, volume: Uuid) -> HostResult<()> {
        let folder = self.folder(volume);
        if_found(fs::remove_dir_all(&folder)).with_context(|| folder.display().to_string())?;
        Ok(files::sync_parent(&folder)?)
    }

    fn remove_drafts(&self) -> std::io::Result<()> {
        for entry in if_found(fs::read_dir(&self.option.path))?.into_iter().flatten() {
            let path = entry?.path();
            let volume = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if volume.is_some_and(|volume| self.draft(volume) == path) {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use keelstone_model::{Content, FsKind, PoolClass};

    use super::*;

    fn pool(size: Bytes) -> (tempfile::TempDir, FilePool) {
        let state = tempfile::tempdir().unwrap();
        let option = FilePoolOption { path: state.path().join("pool"), size, class: PoolClass::File };
        let pool = FilePool::new(option, state.path());
        pool.survey().unwrap();
        (state, pool)
    }

    fn label() -> VolumeLabel {
        files::decode(include_bytes!("../../fixtures/format-1/label.json")).unwrap()
    }

    #[test]
    fn a_format_1_label_opens_whole() {
        let label = label();
        assert_eq!((label.name.as_str(), label.claim.as_str()), ("pvc-1", "shop/data"));
        assert_eq!((label.size, label.content), (Bytes::mib(4), Content::Formatted(FsKind::Xfs)));
    }

    #[test]
    fn an_image_is_preallocated_and_never_replaced() {
        let (_state, pool) = pool(Bytes::mib(64));
        pool.create(&label()).unwrap();
        assert!(fs::metadata(pool.image(&label())).unwrap().blocks() * 512 >= label().size.0);
        assert!(pool.create(&VolumeLabel { copy: Uuid::max(), ..label() }).is_err());
        assert_eq!(pool.find(label().id).unwrap(), Image::Present(label()));
    }

    #[test]
    fn an_unmounted_pool_is_not_an_empty_one() {
        let (state, pool) = pool(Bytes::mib(64));
        assert_eq!(pool.find(label().id).unwrap(), Image::Absent);
        fs::rename(&pool.option.path, state.path().join("elsewhere")).unwrap();
        fs::create_dir(&pool.option.path).unwrap();
        assert!(matches!(pool.find(label().id).unwrap(), Image::PoolAway(_)));
        assert!(pool.survey().is_err());
        fs::write(&pool.marker, include_bytes!("../../fixtures/format-1/keelstone-pool.json")).unwrap();
        assert!(matches!(pool.find(label().id).unwrap(), Image::PoolAway(_)), "another pool passed for it");
        fs::remove_file(&pool.reminder).unwrap();
        pool.survey().unwrap();
        assert_eq!(pool.find(label().id).unwrap(), Image::Absent);
    }

    #[test]
    fn an_image_without_its_label_is_not_absent() {
        let (_state, pool) = pool(Bytes::mib(64));
        pool.create(&label()).unwrap();
        fs::remove_file(pool.folder(label().id).join(LABEL)).unwrap();
        assert!(matches!(pool.find(label().id).unwrap(), Image::Damaged(_)));
    }

    #[test]
    fn the_pool_never_promises_more_than_its_filesystem_has() {
        let (_state, pool) = pool(Bytes(u64::MAX));
        let filesystem = statvfs(&pool.option.path).unwrap();
        assert!(pool.survey().unwrap().total.0 <= filesystem.f_blocks * filesystem.f_frsize / 100 * 86);
    }

    #[test]
    fn only_drafts_are_swept() {
        let (_state, pool) = pool(Bytes::mib(64));
        pool.create(&label()).unwrap();
        let (draft, other) = (pool.draft(Uuid::max()), pool.option.path.join("notes.new"));
        [&draft, &other].into_iter().for_each(|path| fs::create_dir(path).unwrap());
        pool.remove_drafts().unwrap();
        assert_eq!([draft.exists(), other.exists(), pool.image(&label()).exists()], [false, true, true]);
    }
}
