//! A copy as a series of pieces without its holes, and making a device equal to such a series.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use keelstone_model::Bytes;
use ring::digest::{Context, SHA256};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::host::{HostResult, Progress, Target};
use crate::page_cache::drop_cache;

pub(super) const PIECE: usize = 1 << 20;
/// What is compared and written as one. A thick snapshot's chunks are as large, so a rollback takes none of its room.
const BLOCK: usize = 64 << 10;
/// After this much the page cache is emptied, and a reader that has found only zeros says how far it is.
const STRETCH: u64 = 64 << 20;
pub(super) static ZEROS: [u8; PIECE] = [0; PIECE];

pub enum Piece<'a> {
    /// Everything between the last piece and this one is zeros. It may be empty.
    Data(u64, &'a [u8]),
    /// The SHA-256 of each piece that was not empty, after its offset.
    End([u8; 32]),
}

pub trait Pieces {
    fn next(&mut self) -> HostResult<Piece<'_>>;
}

fn add(digest: &mut Context, offset: u64, bytes: &[u8]) {
    digest.update(&offset.to_le_bytes());
    digest.update(bytes);
}

fn fitted(most: usize, left: u64) -> usize {
    most.min(left.try_into().unwrap_or(most))
}

pub struct Reading {
    file: File,
    size: u64,
    offset: u64,
    buffer: Vec<u8>,
    digest: Context,
}

impl Reading {
    pub fn new(file: File, size: Bytes) -> HostResult<Self> {
        drop_cache(&file)?;
        Ok(Self { file, size: size.0, offset: 0, buffer: vec![0; PIECE], digest: Context::new(&SHA256) })
    }
}

impl Pieces for Reading {
    fn next(&mut self) -> HostResult<Piece<'_>> {
        while self.offset < self.size {
            // A file knows its holes. A device does not answer, and has to be read.
            let start = match seek(&self.file, SeekFrom::Data(self.offset)) {
                Ok(data) => data - data % PIECE as u64,
                Err(Errno::NXIO) => self.size,
                Err(_) => self.offset,
            };
            let (start, length) = (start.min(self.size), fitted(PIECE, self.size.saturating_sub(start)));
            self.file.read_exact_at(&mut self.buffer[..length], start)?;
            self.offset = start + length as u64;
            let is_milestone = self.offset.is_multiple_of(STRETCH);
            if is_milestone {
                drop_cache(&self.file)?;
            }
            if self.buffer[..length] != ZEROS[..length] {
                add(&mut self.digest, start, &self.buffer[..length]);
                return Ok(Piece::Data(start, &self.buffer[..length]));
            } else if is_milestone {
                return Ok(Piece::Data(self.offset, &[]));
            }
        }
        Ok(Piece::End(self.digest.clone().finish().as_ref().try_into()?))
    }
}

struct Pouring<'a> {
    file: &'a File,
    is_zeroed: bool,
    rate: Bytes,
    progress: &'a Progress,
    found: Vec<u8>,
    done: u64,
    unsynced: u64,
    /// When the rate allows the next write.
    due: Instant,
}

/// Writes only the blocks that differ, so a thin target stays thin and a second attempt repeats little.
pub fn pour(pieces: &mut dyn Pieces, file: &File, target: Target, rate: Bytes, progress: &Progress) -> HostResult<()> {
    drop_cache(file)?;
    let (is_zeroed, found, due) = (target.is_zeroed, vec![0; PIECE], Instant::now());
    let (mut pouring, mut written) =
        (Pouring { file, is_zeroed, rate, progress, found, done: 0, unsynced: 0, due }, Vec::new());
    let promised = loop {
        match pieces.next()? {
            Piece::Data(offset, bytes) => {
                let end = offset.saturating_add(bytes.len() as u64);
                ensure!(offset >= pouring.done && end <= target.length.0, "the source sent a piece out of place");
                pouring.zero_up_to(offset)?;
                pouring.put(bytes)?;
                written.extend((!bytes.is_empty()).then_some((offset, bytes.len())));
            }
            Piece::End(digest) => break digest,
        }
    };
    pouring.zero_up_to(target.length.0)?;
    pouring.settle()?;
    let mut digest = Context::new(&SHA256);
    for (offset, length) in written {
        file.read_exact_at(&mut pouring.found[..length], offset)?;
        add(&mut digest, offset, &pouring.found[..length]);
        pouring.passed(length)?;
    }
    ensure!(digest.finish().as_ref() == promised, "what was written does not match the source's checksum");
    drop_cache(file)
}

impl Pouring<'_> {
    fn zero_up_to(&mut self, end: u64) -> HostResult<()> {
        while self.done < end && !self.is_zeroed {
            self.put(&ZEROS[..fitted(PIECE, end - self.done)])?;
        }
        self.done = end;
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) -> HostResult<()> {
        let found = &mut self.found[..bytes.len()];
        if !self.is_zeroed {
            self.file.read_exact_at(found, self.done)?;
        }
        for ((offset, wanted), found) in (self.done..).step_by(BLOCK).zip(bytes.chunks(BLOCK)).zip(found.chunks(BLOCK))
        {
            if wanted != found {
                self.file.write_all_at(wanted, offset)?;
                self.due += Duration::from_secs_f64(wanted.len() as f64 / self.rate.0 as f64);
            }
        }
        self.due = self.due.max(Instant::now());
        std::thread::sleep(self.due.saturating_duration_since(Instant::now()));
        self.done += bytes.len() as u64;
        self.progress.set_copied(Bytes(self.done));
        self.passed(bytes.len())
    }

    fn passed(&mut self, length: usize) -> HostResult<()> {
        ensure!(!self.progress.is_cancelled(), "its order has changed");
        self.unsynced += length as u64;
        if self.unsynced >= STRETCH { self.settle() } else { Ok(()) }
    }

    fn settle(&mut self) -> HostResult<()> {
        self.unsynced = 0;
        self.file.sync_data()?;
        drop_cache(self.file)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::host::Device;

    pub const SIZE: Bytes = Bytes::mib(70);

    pub fn file_with(runs: &[(u64, u8, usize)]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(SIZE.0).unwrap();
        runs.iter().for_each(|&(offset, byte, length)| file.write_all_at(&vec![byte; length], offset).unwrap());
        file
    }

    pub fn bytes(file: &File) -> Vec<u8> {
        let mut all = vec![0; SIZE.0 as usize];
        file.read_exact_at(&mut all, 0).unwrap();
        all
    }

    pub fn pour_into(pieces: &mut dyn Pieces, file: &File, is_zeroed: bool) -> HostResult<()> {
        let device = &Device { path: "/unused".into(), major: 0, minor: 0 };
        pour(pieces, file, Target { device, length: SIZE, is_zeroed }, Bytes::gib(100), &Progress::default())
    }

    #[test]
    fn holes_stay_holes_and_old_bytes_in_them_go() {
        let source = file_with(&[(5, 1, 10), (3 << 20, 0, PIECE), ((64 << 20) - 1, 2, 2), (SIZE.0 - 1, 3, 1)]);
        for (target, is_zeroed) in
            [(file_with(&[]), true), (file_with(&[(0, 9, 99), (9 << 20, 9, 5), (66 << 20, 9, 1)]), false)]
        {
            pour_into(&mut Reading::new(source.try_clone().unwrap(), SIZE).unwrap(), &target, is_zeroed).unwrap();
            assert!(bytes(&target) == bytes(&source));
            assert!(target.metadata().unwrap().blocks() * 512 < PIECE as u64);
        }
    }

    #[test]
    fn a_target_that_does_not_hold_what_was_sent_is_noticed() {
        let (source, target) = (file_with(&[(0, 1, 10)]), file_with(&[(BLOCK as u64, 9, 1)]));
        let error = pour_into(&mut Reading::new(source, SIZE).unwrap(), &target, true).unwrap_err();
        assert!(error.to_string().contains("checksum"));
    }
}
