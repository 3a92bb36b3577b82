//! The controller's copy of one agent's reports, and how it is kept equal over a lossy bus.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Bound;
use std::time::{Duration, Instant};

use keelstone_model::{
    ClaimReport, Digest, DiskReport, DiskState, DiskUse, Down, Health, NodeReport, Page, Report, ReportKey, Revised,
    Session, Up, UpBody, Uuid, VolumeName, VolumeReport, limits,
};

const PAGE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Why a message from an agent was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    Stale,
    UnknownNode,
    TooManyReports,
}

impl Dropped {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::UnknownNode => "unknown_node",
            Self::TooManyReports => "too_many_reports",
        }
    }
}

/// How much of a report has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// The bytes and inodes that a volume's filesystem uses.
    Usage,
    /// Those, or how far some work has come.
    Figures,
    Substance,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NameHash(u64);

impl NameHash {
    pub fn of(name: &VolumeName) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(name.as_str()))
    }
}

/// Reports that came, went or changed.
type Changes = Vec<(Report, Extent)>;

#[derive(Default)]
pub(crate) struct Reports {
    /// A session is believed only once it has answered a request, which an old message cannot do.
    session: Option<Session>,
    sequence: u64,
    reports: BTreeMap<ReportKey, Box<Revised>>,
    /// One for each that tells of data, sorted. Every new volume is looked for here on every node.
    data_names: Vec<NameHash>,
    text_bytes: usize,
    digest: Digest,
    /// Every page of this session has been read at least once.
    is_whole: bool,
    resync: Option<Resync>,
}

#[derive(Default)]
struct Resync {
    after: Option<ReportKey>,
    /// The nonce of the request that is under way, and when it was sent.
    asked: Option<(u64, Instant)>,
}

impl Reports {
    pub fn session(&self) -> Option<Session> {
        self.session
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn node(&self) -> Option<&NodeReport> {
        if let Report::Node(node) = self.get(ReportKey::Node)? { Some(node) } else { None }
    }

    pub fn volume(&self, id: Uuid) -> Option<&VolumeReport> {
        if let Report::Volume(volume) = self.get(ReportKey::Volume(id))? { Some(volume) } else { None }
    }

    pub fn claim(&self, id: Uuid) -> Option<&ClaimReport> {
        if let Report::Claim(claim) = self.get(ReportKey::Claim(id))? { Some(claim) } else { None }
    }

    pub fn claims(&self) -> impl Iterator<Item = &ClaimReport> {
        let range = self.reports.range(ReportKey::Claim(Uuid::nil())..ReportKey::Volume(Uuid::nil()));
        range.filter_map(|(_, it)| if let Report::Claim(claim) = &it.report { Some(claim) } else { None })
    }

    pub fn disk(&self, name: &str) -> Option<&DiskReport> {
        if let Report::Disk(disk) = self.get(ReportKey::Disk(name.into()))? { Some(disk) } else { None }
    }

    pub fn disks(&self) -> impl Iterator<Item = &DiskReport> {
        let range = self.reports.range(..ReportKey::Claim(Uuid::nil()));
        range.filter_map(|(_, it)| if let Report::Disk(disk) = &it.report { Some(disk) } else { None })
    }

    pub fn volumes(&self) -> impl Iterator<Item = &VolumeReport> {
        self.reports.values().filter_map(|it| if let Report::Volume(volume) = &it.report { Some(volume) } else { None })
    }

    pub fn has_data_named(&self, name: NameHash) -> bool {
        self.data_names.binary_search(&name).is_ok()
    }

    fn get(&self, key: ReportKey) -> Option<&Report> {
        self.reports.get(&key).map(|revised| &revised.report)
    }

    pub(super) fn wants_page(&self, now: Instant) -> bool {
        self.resync.as_ref().is_some_and(|resync| resync.asked.is_none_or(|(_, at)| now >= at + PAGE_TIMEOUT))
    }

    pub(super) fn is_resyncing(&self, now: Instant) -> bool {
        self.resync.is_some() && !self.wants_page(now)
    }

    pub(super) fn ask_for_page(&mut self, nonce: u64, now: Instant) -> Down {
        let resync = self.resync.get_or_insert_default();
        resync.asked = Some((nonce, now));
        Down::Resync { nonce, after: resync.after.clone() }
    }

    pub(super) fn take(&mut self, up: Up) -> Result<Changes, Dropped> {
        if self.session != Some(up.session) {
            return self.take_from_stranger(up);
        }
        if up.sequence <= self.sequence {
            return Err(Dropped::Stale);
        }
        self.sequence = up.sequence;
        match up.body {
            UpBody::Heartbeat(digest) => {
                if digest != self.digest || !self.is_whole {
                    self.resync.get_or_insert_default();
                }
                Ok(Changes::new())
            }
            UpBody::Changed(revised) => Ok(self.set(*revised)?.into_iter().collect()),
            UpBody::Removed(key) => Ok(self.remove(&key).into_iter().collect()),
            UpBody::Page(page) => self.take_page(page),
            UpBody::Petition(_) | UpBody::Probed { .. } => Ok(Changes::new()),
        }
    }

    fn take_from_stranger(&mut self, up: Up) -> Result<Changes, Dropped> {
        let resync = self.resync.get_or_insert_default();
        let (UpBody::Page(page), Some((nonce, _))) = (up.body, resync.asked) else { return Err(Dropped::Stale) };
        if page.nonce != nonce {
            return Err(Dropped::Stale);
        }
        // A page from the middle proves the session, but its reports must be read from the start.
        let first = resync.after.is_none().then_some(page);
        let resync = Resync { after: None, asked: resync.asked.filter(|_| first.is_some()) };
        *self = Self { session: Some(up.session), sequence: up.sequence, resync: Some(resync), ..Self::default() };
        first.map_or(Ok(Changes::new()), |page| self.take_page(page))
    }

    fn take_page(&mut self, page: Page) -> Result<Changes, Dropped> {
        let is_awaited = |resync: &mut Resync| resync.asked.is_some_and(|(nonce, _)| nonce == page.nonce);
        let after = self.resync.take_if(is_awaited).ok_or(Dropped::Stale)?.after;
        let fresh: BTreeMap<_, _> = page.reports.into_iter().map(|revised| (revised.report.key(), revised)).collect();
        let end = fresh.keys().next_back().filter(|_| !page.last).cloned();

        let held = self.reports.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let covered = held.map(|(key, _)| key).take_while(|key| page.last || Some(*key) <= end.as_ref());
        let gone: Vec<ReportKey> = covered.filter(|key| !fresh.contains_key(key)).cloned().collect();
        let mut changes: Changes = gone.iter().filter_map(|key| self.remove(key)).collect();
        for revised in fresh.into_values() {
            changes.extend(self.set(revised)?);
        }
        self.is_whole |= page.last;
        self.resync = (!page.last).then_some(Resync { after: end, asked: None });
        Ok(changes)
    }

    fn set(&mut self, new: Revised) -> Result<Option<(Report, Extent)>, Dropped> {
        let key = new.report.key();
        let replaced = self.get(key.clone()).map(Report::text_bytes);
        if (self.reports.len() >= limits::REPORTS_PER_NODE && replaced.is_none())
            || self.text_bytes - replaced.unwrap_or(0) + new.report.text_bytes() > limits::REPORTED_BYTES_PER_NODE
        {
            return Err(Dropped::TooManyReports);
        }
        let old = self.remove(&key).map(|(old, _)| old);
        self.digest.toggle(&new);
        self.text_bytes += new.report.text_bytes();
        if let Some(name) = data_name(&new.report).map(NameHash::of) {
            self.data_names.insert(self.data_names.partition_point(|other| *other < name), name);
        }
        self.reports.insert(key, new.clone().into());
        Ok(old.map_or(Some(Extent::Substance), |old| extent(old, &new.report)).map(|extent| (new.report, extent)))
    }

    fn remove(&mut self, key: &ReportKey) -> Option<(Report, Extent)> {
        let old = self.reports.remove(key)?;
        self.digest.toggle(&old);
        self.text_bytes -= old.report.text_bytes();
        if let Some(Ok(place)) = data_name(&old.report).map(|name| self.data_names.binary_search(&NameHash::of(name))) {
            self.data_names.remove(place);
        }
        Some((old.report, Extent::Substance))
    }
}

fn data_name(report: &Report) -> Option<&VolumeName> {
    match report {
        Report::Volume(volume) => volume.copy.map(|_| &volume.name),
        Report::Disk(DiskReport { state: DiskState::Claimed { usage: DiskUse::Volume { name, .. }, .. }, .. }) => {
            Some(name)
        }
        _ => None,
    }
}

/// `None` if they are equal.
fn extent(mut old: Report, new: &Report) -> Option<Extent> {
    if old == *new {
        return None;
    }
    if let (Report::Volume(old), Report::Volume(new)) = (&mut old, new) {
        old.usage = new.usage;
    }
    Some(match () {
        () if old == *new => Extent::Usage,
        () if without_figures(&old) == without_figures(new) => Extent::Figures,
        () => Extent::Substance,
    })
}

fn without_figures(report: &Report) -> Report {
    let mut report = report.clone();
    match &mut report {
        Report::Volume(volume) => {
            (volume.usage, volume.copied, volume.wiping) = Default::default();
            if let Some(sync) = volume.mirror.as_mut().and_then(|mirror| mirror.head.as_mut()?.sync.as_mut()) {
                (sync.compared, sync.differing, sync.sent) = Default::default();
            }
        }
        Report::Disk(disk) => {
            disk.health = disk.health.take().map(|health| Health { failure: health.failure, ..Health::default() });
            if let DiskState::Claimed { usage: DiskUse::Wiping { left }, .. } = &mut disk.state {
                *left = Default::default();
            }
        }
        Report::Claim(claim) => claim.pooled.iter_mut().for_each(|(_, used)| *used = Default::default()),
        Report::Node(_) => {}
    }
    report
}
