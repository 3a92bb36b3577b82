//! The commands that start long work. Each decides on a plan from what it reads, and this carries the plan out.
//!
//! The controller does the work, so leaving changes nothing. A plan for work that is under way only waits.

mod change;
mod disk;
mod follow;
mod goal;
mod node;
mod volume;

use anyhow::{Result, ensure};
use change::Change;
pub use disk::DiskCommand;
use goal::Goal;
use keelstone_model::Invalid;
pub use node::DrainNode;
pub use volume::VolumeCommand;

use crate::cluster::Cluster;
use crate::inventory::{Inventory, Part};
use crate::terminal::{self, indented, plain, table};

/// Without `--dry-run`, so that the question stays on the screen with what it is about.
const MOST_SHOWN: usize = 30;

#[derive(Debug, clap::Args)]
pub struct Manner {
    /// Shows what it would affect, and changes nothing
    #[arg(long)]
    dry_run: bool,

    /// Does not ask first
    #[arg(short, long)]
    yes: bool,

    /// Returns once all is ordered. The same command without this follows the work
    #[arg(long)]
    no_wait: bool,
}

pub trait Action {
    const PARTS: &[Part];

    fn manner(&self) -> &Manner;

    fn plan(&self, inventory: &Inventory, namespace: &str) -> Result<Plan, Invalid>;
}

#[derive(Default)]
pub struct Plan {
    says: Vec<String>,
    /// Each with what happens to it.
    affected: Vec<(String, &'static str)>,
    /// It only calls something off, and so needs no question.
    is_harmless: bool,
    steps: Vec<Step>,
}

enum Step {
    Make(Change),
    Await(Goal),
}

impl Plan {
    fn saying(line: String) -> Self {
        Self { says: vec![line], ..Self::default() }
    }

    fn harmless(line: String) -> Self {
        Self { is_harmless: true, ..Self::saying(line) }
    }

    fn make(mut self, change: Change) -> Self {
        self.steps.push(Step::Make(change));
        self
    }

    fn wait(mut self, goal: Goal) -> Self {
        self.steps.push(Step::Await(goal));
        self
    }

    fn affecting(mut self, affected: impl IntoIterator<Item = (String, &'static str)>) -> Self {
        self.affected.extend(affected);
        self
    }

    fn then(mut self, next: Self) -> Self {
        self.says.extend(next.says);
        self.steps.extend(next.steps);
        self.affecting(next.affected)
    }

    fn changes(&self) -> Vec<&Change> {
        self.steps.iter().filter_map(|step| if let Step::Make(change) = step { Some(change) } else { None }).collect()
    }

    fn describe(&self, most: usize) -> String {
        let mut text: String = self.says.iter().map(|line| plain(line) + "\n").collect();
        if !self.affected.is_empty() {
            let mut rows = table(&["NAME", "EFFECT"]);
            self.affected.iter().take(most).for_each(|(name, effect)| _ = rows.add_row([plain(name), plain(effect)]));
            let more = self.affected.len().saturating_sub(most);
            let more = if more > 0 { format!("  and {more} more; --dry-run lists all\n") } else { String::new() };
            text += &format!("\n{}{more}\n", indented(&rows.trim_fmt(), 2));
        }
        text
    }
}

pub async fn perform<A: Action>(cluster: &Cluster, action: &A) -> Result<()> {
    let manner = action.manner();
    let decide = async || -> Result<Plan> {
        Ok(action.plan(&Inventory::read(cluster, A::PARTS).await?, cluster.namespace_of_claims())?)
    };
    let plan = decide().await?;
    terminal::print(plan.describe(if manner.dry_run { usize::MAX } else { MOST_SHOWN }))?;
    if manner.dry_run {
        return terminal::print("Nothing was changed.\n");
    }
    let mut unmade = plan.changes().len();
    if unmade > 0 && !plan.is_harmless && !manner.yes {
        terminal::confirm("Go ahead?")?;
        let again = decide().await?;
        let is_same = again.changes() == plan.changes() && again.affected == plan.affected;
        ensure!(is_same, Invalid("the cluster has changed meanwhile, so nothing was done; run this again".into()));
    }
    for step in &plan.steps {
        match step {
            Step::Make(change) => {
                change.make(cluster).await?;
                unmade -= 1;
            }
            Step::Await(_) if manner.no_wait && unmade == 0 => {
                return terminal::print("It is ordered. The same command without --no-wait follows it.\n");
            }
            Step::Await(goal) => follow::follow(cluster, goal, unmade > 0).await?,
        }
    }
    Ok(())
}
