//! Which of a shell's descendants belong to which command.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use rustix::process::Pid;

use super::process::{MARK, Shell, new_word};
use crate::guest::tree::{self, Process, Snapshot};

fn mark_of(pid: Pid) -> Option<u64> {
    let environment = tree::as_owner_of(pid, || std::fs::read(format!("/proc/{pid}/environ")).ok())?;
    let mut variables =
        environment.split(|byte| *byte == 0).filter_map(|variable| str::from_utf8(variable).ok());
    variables.find_map(|variable| variable.strip_prefix(MARK)?.strip_prefix('=')?.parse().ok())
}

/// One command's share of a shell's descendants.
#[derive(Clone)]
pub struct Claim {
    shell: Rc<Shell>,
    pub number: u64,
    /// Its status comes under this random word.
    pub word: String,
    began: u64,
    is_current: Rc<Cell<bool>>,
}

impl Claim {
    pub fn begin(shell: &Rc<Shell>) -> Self {
        shell.commands.update(|count| count + 1);
        let (number, began) = (shell.commands.get(), tree::ticks_now());
        Self { shell: shell.clone(), number, word: new_word(), began, is_current: Rc::new(true.into()) }
    }

    /// The shell, while it runs this command.
    pub fn shell_pid(&self) -> Option<Pid> {
        self.is_current.get().then_some(self.shell.pid)
    }

    /// What it left, all below that, and while it runs whatever is new and nobody else's.
    pub fn processes(&self, snapshot: &Snapshot) -> Vec<Process> {
        let (owners, mut inherited) = (self.shell.owners.borrow(), HashMap::new());
        let mut processes = snapshot.descendants(self.shell.keeper, |_| false);
        processes.retain(|process| {
            let is_new = self.is_current.get() && process.started >= self.began;
            let owner = owners.get(&process.identity()).or(inherited.get(&process.parent)).copied();
            let is_orphan = process.parent == self.shell.keeper.as_raw_pid() && process.pid != self.shell.pid;
            let owner = owner.or_else(|| is_orphan.then(|| mark_of(process.pid))?);
            let owner = owner.or(is_new.then_some(self.number)).filter(|_| process.pid != self.shell.pid);
            inherited.extend(owner.map(|owner| (process.pid.as_raw_pid(), owner)));
            owner == Some(self.number)
        });
        processes
    }

    /// Notes which processes are this command's now, and gives how many live.
    pub fn settle(&self) -> u32 {
        let processes = self.processes(&Snapshot::take());
        let mut owners = self.shell.owners.borrow_mut();
        owners.retain(|_, owner| *owner != self.number);
        owners.extend(
            processes
                .iter()
                .filter(|process| !process.zombie)
                .map(|process| (process.identity(), self.number)),
        );
        tree::count_living(&processes)
    }

    pub fn finish(&self) {
        self.is_current.set(false);
    }

    /// It looks at all processes only once none of those that it knew is left.
    pub fn has_living(&self) -> bool {
        let is_living =
            |(process, owner): (&(Pid, u64), &u64)| *owner == self.number && tree::still_lives(*process);
        let any_known = self.shell.owners.borrow().iter().any(is_living);
        any_known || self.settle() > 0
    }
}
