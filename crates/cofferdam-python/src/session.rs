//! Python's way to start calls on one handle.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use cofferdam::api::Door;
use cofferdam::bindings::{self, Handles, Place, Request};
use pyo3::prelude::*;

use crate::call::{Call, inherited};
use crate::runtime::ProcessBound;

#[pyclass(frozen, module = "cofferdam._native")]
pub struct Session(ProcessBound<Arc<Handles>>);

#[pymethods]
impl Session {
    #[new]
    fn new(folder: Option<PathBuf>, url: String, token: String) -> Self {
        Self(ProcessBound::new(Arc::new(Handles::new(Place::new(folder, url, token)))))
    }

    fn start(&self, operation: String, arguments: String, payload: Option<&[u8]>) -> io::Result<Call> {
        let Some(handles) = self.0.get() else { return Call::ending_in(async { inherited() }) };
        let (fields, payload) = (arguments.into(), payload.map(Vec::from));
        let request = Request { operation, fields, payload, door: Door::Python, leaves_keyed: false };
        let (call, work) = bindings::Call::begin(handles.clone(), request);
        Call::spawn(call, work)
    }
}
