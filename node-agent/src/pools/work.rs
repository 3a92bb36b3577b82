//! Looking after one LVM pool: survey, review, do one task, and again. Each can be repeated after a crash.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use keelstone_model::{Bytes, GroupReport, PoolReport, Problem, Uuid};

use super::chores::{Subject, Task, review};
use super::{Group, Logical, PoolDisk, PoolSetup, capacity};
use crate::disks::open_claimed;
use crate::host::{Device, Host, HostResult, Lvm, OpenDisk, OpenMode};
use crate::labels::{DiskLabel, Tenancy, VolumeLabel};

/// What is left then waits for the next survey.
const MOST_TASKS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Surveyed {
    pub report: Option<PoolReport>,
    pub groups: Vec<GroupReport>,
    /// The use of each of the setup's disks that a group lists.
    pub members: BTreeMap<Uuid, Bytes>,
    pub disk_problems: BTreeMap<Uuid, Problem>,
    pub labels: Vec<VolumeLabel>,
    /// The logical volumes that cannot be read just now.
    pub damaged: BTreeSet<String>,
    pub relabelled: Vec<Device>,
    pub has_labour: bool,
}

fn is_long(task: &Task) -> bool {
    matches!(task, Task::Move(..) | Task::Wipe(_))
}

/// Does the short tasks.
pub(crate) fn survey(host: &dyn Host, setup: &PoolSetup) -> HostResult<Surveyed> {
    let lvm = host.lvm(setup)?;
    let (mut failures, mut relabelled) = (BTreeMap::new(), Vec::new());
    let mut groups = lvm.survey()?;
    for _ in 0..MOST_TASKS {
        // A relabelled disk has to be read again before anything else is decided for it.
        let is_due = |(subject, task): &(Subject, Task)| match task {
            Task::Relabel(disk, _) | Task::Join(disk, _)
                if disk.found.iter().any(|it| relabelled.contains(&it.device)) =>
            {
                false
            }
            _ => !is_long(task) && !failures.contains_key(subject),
        };
        let Some((subject, task)) = review(&groups, setup).tasks.into_iter().find(is_due) else { break };
        if let Task::Relabel(disk, _) = &task {
            relabelled.extend(disk.found.as_ref().map(|found| found.device.clone()));
        }
        if let Err(error) = perform(host, lvm.as_ref(), setup, &task) {
            tracing::warn!("in the {} pool: {error:#}", setup.class);
            failures.insert(subject, Problem::new("Failed", format!("{error:#}")));
        }
        groups = lvm.survey()?;
    }
    Ok(Surveyed { relabelled, ..describe(&groups, setup, failures) })
}

/// Does one long task, and returns how much it wrote to zero something.
pub(crate) fn labour(host: &dyn Host, setup: &PoolSetup) -> HostResult<Bytes> {
    let lvm = host.lvm(setup)?;
    let groups = lvm.survey()?;
    let task = review(&groups, setup).tasks.into_iter().map(|(_, task)| task).find(is_long);
    task.map_or(Ok(Bytes::ZERO), |task| perform(host, lvm.as_ref(), setup, &task))
}

fn perform(host: &dyn Host, lvm: &dyn Lvm, setup: &PoolSetup, task: &Task) -> HostResult<Bytes> {
    match task {
        Task::Chore(group, chore) => {
            lvm.perform(group, chore)?;
            tracing::info!("in volume group {}: {chore:?}", group.name);
        }
        Task::Join(disk, group) => {
            // While the disk is open its partition's name cannot pass to another.
            let (open, label) = open_as_found(host, disk, OpenMode::Read)?;
            let partition = open.partition(&label)?.context("the kernel does not know the disk's partition")?;
            lvm.join(disk.id, &partition.device, *group)?;
            tracing::info!("{} has joined the {} pool", label.name, setup.class);
        }
        // A survey may begin before the last one's label has been read back.
        Task::Relabel(disk, state) if is_labelled(host, disk, state) => {}
        Task::Relabel(disk, state) => {
            let (open, label) = open_as_found(host, disk, OpenMode::Exclusive)?;
            open.write_label(&label.with_state(state.clone()))?;
        }
        Task::Move(group, moved) => lvm.carry_out(group, moved)?,
        Task::Wipe(id) => return Ok(host.pool(setup).remove(*id)?.map_or(Bytes::ZERO, |wiping| wiping.written)),
    }
    Ok(Bytes::ZERO)
}

fn is_labelled(host: &dyn Host, disk: &PoolDisk, state: &Tenancy) -> bool {
    let opened = disk.found.as_ref().and_then(|found| open_claimed(host, &found.device, disk.id, OpenMode::Read).ok());
    opened.is_some_and(|(_, label)| label.state == *state)
}

fn open_as_found<'a>(
    host: &'a dyn Host,
    disk: &PoolDisk,
    mode: OpenMode,
) -> HostResult<(Box<dyn OpenDisk + 'a>, DiskLabel)> {
    let found = disk.found.as_ref().context("the disk is missing")?;
    let (open, label) = open_claimed(host, &found.device, disk.id, mode)?;
    ensure!(Some(&label.state) == found.state.as_ref(), "{} has changed", found.device);
    Ok((open, label))
}

fn describe(groups: &[Group], setup: &PoolSetup, failures: BTreeMap<Subject, Problem>) -> Surveyed {
    let review = review(groups, setup);
    let problems: BTreeMap<Subject, Problem> = review.waits.into_iter().chain(failures).collect();
    let problem_of = |group: &Group| problems.get(&Subject::Group(group.name.clone())).cloned();
    let in_class = || groups.iter().filter(|group| group.pool.is_some_and(|(class, _)| class == setup.class));
    let volumes = || in_class().flat_map(|group| &group.volumes).filter(|volume| !volume.is_scrub());
    let used =
        |disk: &PoolDisk| Some((disk.id, in_class().flat_map(|it| &it.members).find(|it| it.is(disk.id))?.used()));
    let foreign = |group: &Group| {
        let is_first = |path| group.members.iter().any(|member| member.path.as_ref() == Some(path));
        let (_, of_disk, _) = setup.foreign.iter().find(|(device, ..)| is_first(&device.path))?;
        let wanted = setup.shared.contains(&group.name).then_some(setup.class);
        let class = group.pool.map(|(class, _)| class).or(wanted).unwrap_or(*of_disk);
        let other = group.pool.filter(|(_, cluster)| setup.cluster.is_some_and(|ours| ours != *cluster));
        let other = other.map(|_| Problem::new("OtherCluster", "another Keelstone cluster uses it"));
        let (name, is_in_pool) = (group.name.clone(), group.belongs_to(setup));
        (class == setup.class).then(|| GroupReport { name, class, is_in_pool, problem: other.or(problem_of(group)) })
    };
    let mut report = capacity::report(groups, setup);
    if let Some(report) = &mut report {
        report.problem = report.problem.take().or_else(|| in_class().find_map(problem_of));
    }
    Surveyed {
        report,
        groups: groups.iter().filter_map(foreign).collect(),
        members: setup.disks.iter().filter_map(used).collect(),
        disk_problems: setup
            .disks
            .iter()
            .filter_map(|it| Some((it.id, problems.get(&Subject::Disk(it.id))?.clone())))
            .collect(),
        labels: volumes().filter(|volume| !volume.is_partial).filter_map(Logical::label).cloned().collect(),
        damaged: volumes().filter(|it| it.is_partial || it.has_overflowed).map(|it| it.name.clone()).collect(),
        relabelled: Vec::new(),
        has_labour: review.tasks.iter().any(|(_, task)| is_long(task)),
    }
}
