//! Which processes belong to which job. That takes some care in a lasting shell, whose commands share a keeper.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use rustix::process::Pid;

use crate::system::{Process, ProcessTable, tree};

/// The variable by which an orphan shows which command it comes from.
pub const MARK: &str = "COFFERDAM_COMMAND";

pub enum Scope {
    Keeper(Pid),
    Shell(CommandScope),
}

impl Scope {
    pub fn processes(&self, table: &ProcessTable) -> Vec<Process> {
        match self {
            Self::Keeper(keeper) => table.descendants(*keeper, |_| false),
            Self::Shell(scope) => scope.processes(table),
        }
    }

    /// The shell, while it runs this command.
    pub fn shell_pid(&self) -> Option<Pid> {
        match self {
            Self::Keeper(_) => None,
            Self::Shell(scope) => scope.is_current.get().then_some(scope.shell.pid),
        }
    }
}

/// A lasting shell's processes.
pub struct ShellTree {
    pub pid: Pid,
    pub keeper: Pid,
    commands: Cell<u64>,
    /// Background processes, by the command that left them. Their descendants are that command's too.
    owners: RefCell<HashMap<(Pid, u64), u64>>,
}

impl ShellTree {
    pub fn new(pid: Pid, keeper: Pid) -> Rc<Self> {
        Rc::new(Self { pid, keeper, commands: Cell::new(0), owners: RefCell::default() })
    }
}

fn mark_of(pid: Pid) -> Option<u64> {
    let environment = tree::as_owner_of(pid, || std::fs::read(format!("/proc/{pid}/environ")).ok())?;
    let mut variables =
        environment.split(|byte| *byte == 0).filter_map(|variable| str::from_utf8(variable).ok());
    variables.find_map(|variable| variable.strip_prefix(MARK)?.strip_prefix('=')?.parse().ok())
}

/// One command's share of a shell's descendants.
#[derive(Clone)]
pub struct CommandScope {
    shell: Rc<ShellTree>,
    pub number: u64,
    began: u64,
    is_current: Rc<Cell<bool>>,
}

impl CommandScope {
    pub fn begin(shell: &Rc<ShellTree>) -> Self {
        shell.commands.update(|count| count + 1);
        let (number, began) = (shell.commands.get(), tree::ticks_now());
        Self { shell: shell.clone(), number, began, is_current: Rc::new(true.into()) }
    }

    /// What it left, all below that, and while it runs whatever is new and nobody else's.
    pub fn processes(&self, table: &ProcessTable) -> Vec<Process> {
        let (owners, mut inherited) = (self.shell.owners.borrow(), HashMap::new());
        let mut processes = table.descendants(self.shell.keeper, |_| false);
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
        let processes = self.processes(&ProcessTable::take());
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
