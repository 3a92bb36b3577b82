//! When a change of usage alone is written: soon if it is large, oldest first, and never above a cluster-wide rate.

use std::time::{Duration, Instant};

use crate::cluster::Key;
use crate::tasks::Agenda;

/// With the agent's 3 s between measurements, these keep within 10 s and 60 s.
const LARGE_CHANGE_GAP: Duration = Duration::from_secs(5);
const SMALL_CHANGE_WAIT: Duration = Duration::from_secs(50);

pub(crate) struct Budget {
    due: Agenda<Key>,
    /// The time that one write costs.
    cost: Duration,
    /// Up to when the budget has been spent. Unspent time is kept for a second.
    spent_until: Instant,
}

impl Budget {
    pub fn new(writes_per_second: u32, now: Instant) -> Self {
        Self { due: Agenda::default(), cost: Duration::from_secs(1) / writes_per_second.max(1), spent_until: now }
    }

    /// `figures` pairs what the status says with what was reported.
    pub fn request(
        &mut self,
        key: Key,
        figures: &[(Option<i64>, Option<i64>)],
        written: Option<Instant>,
        now: Instant,
    ) {
        let is_large = figures.iter().any(|&pair| match pair {
            (Some(old), Some(new)) => old != new && old.abs_diff(new).saturating_mul(100) >= old.unsigned_abs(),
            (old, new) => old != new,
        });
        let soonest = written.map_or(now, |written| now.max(written + LARGE_CHANGE_GAP));
        self.due.add(key, if is_large { soonest } else { now + SMALL_CHANGE_WAIT });
    }

    pub fn cancel(&mut self, key: &Key) {
        self.due.remove(key);
    }

    pub fn next(&mut self, now: Instant) -> Option<Key> {
        if self.spent_until > now {
            return None;
        }
        let key = self.due.pop_due(now)?;
        let oldest_kept = now.checked_sub(Duration::from_secs(1)).unwrap_or(now);
        self.spent_until = self.spent_until.max(oldest_kept) + self.cost;
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Kind;

    fn key(number: usize) -> Key {
        Key::global(Kind::Volume, &number.to_string())
    }

    #[test]
    fn a_move_of_one_percent_is_written_soon_and_a_smaller_one_within_a_minute() {
        let start = Instant::now();
        let mut budget = Budget::new(10, start);
        budget.request(key(1), &[(Some(1000), Some(1009))], None, start);
        budget.request(key(2), &[(Some(1000), Some(1010))], Some(start), start);
        let written = |second| Some((second, budget.next(start + Duration::from_secs(second))?));
        assert_eq!((0..60).filter_map(written).collect::<Vec<_>>(), [(5, key(2)), (50, key(1))]);
    }

    #[test]
    fn under_constant_change_the_rate_holds_and_no_volume_starves() {
        let start = Instant::now();
        let (mut budget, mut writes) = (Budget::new(10, start), vec![0; 200]);
        for tick in 0..600 {
            let now = start + Duration::from_millis(tick * 100);
            (0..200).for_each(|number| budget.request(key(number), &[(Some(1), Some(2))], None, now));
            while let Some(written) = budget.next(now) {
                writes[written.name.parse::<usize>().unwrap()] += 1;
            }
        }
        assert!(writes.iter().all(|&count| count == 3), "{writes:?}");
    }
}
