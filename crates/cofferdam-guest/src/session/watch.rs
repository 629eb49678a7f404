//! What a caller can wait for that no event announces: a listening port, or a terminal being read.

use crate::jobs::{Job, Terminal, is_being_read};
use crate::system::ProcessTable;
use crate::workers::ports;
use cofferdam_protocol::{Milestone, Open};

/// A program that reads for this many looks in a row, and prints nothing, is waiting and not just checking.
const STEADY_LOOKS: u32 = 4;

pub struct Watch {
    port: Option<u16>,
    for_input: bool,
    /// The output's length at the last look, and for how many looks it has been read at that length.
    steady: (u64, u32),
}

impl Watch {
    pub fn new(open: &Open) -> Option<Self> {
        (open.port.is_some() || open.for_input).then_some(Self {
            port: open.port,
            for_input: open.for_input,
            steady: (0, 0),
        })
    }

    pub fn look(&mut self, job: &Job) -> Option<Milestone> {
        if self.port.is_some_and(ports::is_listening) {
            return Some(Milestone::Listening);
        }
        let state = job.state();
        let terminal @ Terminal::Live(live) =
            state.terminal.as_ref().filter(|_| self.for_input && !state.has_result())?
        else {
            return None;
        };
        let (length, scope) = (state.spools[0].len(), state.scope.as_ref()?);
        let readers = || {
            scope
                .processes(&ProcessTable::take())
                .into_iter()
                .map(|process| process.pid)
                .chain(scope.shell_pid())
        };
        let is_waiting = length == self.steady.0 && state.input.is_empty() && is_being_read(live, readers());
        self.steady = (length, if is_waiting { self.steady.1 + 1 } else { 0 });
        (self.steady.1 >= STEADY_LOOKS).then(|| Milestone::WaitingForInput(terminal.screen()))
    }
}
