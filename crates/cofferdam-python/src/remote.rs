//! What a server's client needs of the library. These run in the caller's thread, and give a last event's kind and JSON.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::Arguments;
use crate::event::{Event, Outcome};

const PIECE: usize = 256 << 10;

type Verdict = (&'static str, String);

fn verdict(work: impl FnOnce() -> Outcome) -> Verdict {
    let (Ok(last) | Err(last)) = work();
    (last.kind, last.json)
}

/// Refuses what an embedded call would, and a server would take for a model's slip.
#[pyfunction]
pub fn check(arguments: &str) -> Verdict {
    verdict(|| {
        let mut arguments = Arguments::parse(arguments, None)?;
        for name in
            ["sandbox", "id", "user", "cwd", "path", "to", "old", "new", "pattern", "in_shell", "message"]
        {
            arguments.take::<String>(name)?;
        }
        for name in ["max_output", "max_bytes", "offset", "length", "depth", "limit", "after"] {
            arguments.take::<u64>(name)?;
        }
        for name in ["port", "local_port"] {
            arguments.take::<u16>(name)?;
        }
        for name in ["argv", "glob", "exclude"] {
            arguments.list(name)?;
        }
        for name in ["wait", "patience"] {
            arguments.seconds(name)?;
        }
        arguments
            .take::<String>("repair")?
            .map(|name| name.parse::<cofferdam::RepairPolicy>())
            .transpose()?;
        arguments.take::<(u16, u16)>("size")?;
        arguments.take::<(u64, Option<u64>)>("lines")?;
        arguments.pairs("env")?;
        arguments.timeout()?;
        Ok(Event::result(()))
    })
}

#[pyfunction]
pub fn options_for_server(arguments: &str) -> Verdict {
    verdict(|| {
        let mut arguments = Arguments::parse(arguments, None)?;
        let (file, given): (Option<PathBuf>, Vec<_>) =
            (arguments.take("file")?, arguments.require("options")?);
        Ok(Event::result(cofferdam::options_for_server(file.as_deref(), &given)?))
    })
}

#[pyfunction]
pub fn pack_tree(
    python: Python<'_>,
    source: PathBuf,
    exclude: Vec<String>,
    write: Py<PyAny>,
) -> PyResult<Verdict> {
    Callback::lend(python, write, |callback| {
        let mut packed = BufWriter::with_capacity(PIECE, callback);
        Ok(Event::result(cofferdam::pack_tree(&source, &exclude, &mut packed)?))
    })
}

#[pyfunction]
pub fn unpack_tree(
    python: Python<'_>,
    read: Py<PyAny>,
    source: &str,
    destination: PathBuf,
) -> PyResult<Verdict> {
    Callback::lend(python, read, |callback| {
        let packed = BufReader::with_capacity(PIECE, callback);
        Ok(Event::result(cofferdam::unpack_tree(packed, source, &destination)?))
    })
}

/// A Python function as a stream. The GIL is held only to call it, and what it raises is raised in the end.
struct Callback {
    function: Py<PyAny>,
    raised: Option<PyErr>,
}

impl Callback {
    fn lend(
        python: Python<'_>,
        function: Py<PyAny>,
        work: impl FnOnce(&mut Self) -> Outcome + Send,
    ) -> PyResult<Verdict> {
        let mut callback = Self { function, raised: None };
        let verdict = python.detach(|| verdict(|| work(&mut callback)));
        callback.raised.map_or(Ok(verdict), Err)
    }

    fn call(&mut self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<usize>) -> io::Result<usize> {
        if self.raised.is_none() {
            match Python::attach(|python| call(self.function.bind(python))) {
                Ok(count) => return Ok(count),
                Err(error) => self.raised = Some(error),
            }
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Callback {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.call(|write| write.call1((PyBytes::new(write.py(), data),)).map(|_| data.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Callback {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(|read| Ok(read.call1((buffer.len(),))?.extract::<&[u8]>()?.read(buffer)?))
    }
}
