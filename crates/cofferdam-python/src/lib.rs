//! `cofferdam._native`: the library's calls by name, for the Python package to wrap.
//!
//! No call waits here, and no thread of ours touches the interpreter. Python starts a call, and waits on a
//! descriptor until it has an event. So Python itself releases the GIL, handles Ctrl-C and ends its threads.

mod call;
mod runtime;
mod session;
mod wakeup;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{call::Call, session::Session, wakeup::WakeupFd};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and gives its exit status.
    #[pyfunction]
    fn main(python: Python<'_>, arguments: Vec<OsString>) -> u8 {
        python.detach(|| cofferdam::cli::main(arguments))
    }

    /// Names the command that runs `main` with as little of Python as can be. A gateway is a process of that.
    #[pyfunction]
    fn start_gateways_with(command: Vec<OsString>) {
        cofferdam::start_gateways_with(command);
    }

    /// Cancels every call and removes every owned sandbox. The call given back ends when that is done.
    #[pyfunction]
    fn wind_down() -> PyResult<Call> {
        Ok(Call::ending_in(async {
            cofferdam::bindings::wind_down().await;
            cofferdam::bindings::Event::result(())
        })?)
    }
}
