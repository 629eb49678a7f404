//! Python's way to start calls on one handle.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;

use crate::call::Call;
use crate::event::Event;
use crate::handles::{Handles, Place};
use crate::operations::{self, Request};
use crate::runtime::ProcessBound;

#[pyclass(frozen, module = "cofferdam._native")]
pub struct Session(ProcessBound<Arc<Handles>>);

#[pymethods]
impl Session {
    #[new]
    fn new(folder: Option<PathBuf>, url: String, token: String) -> Self {
        let settings =
            ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "NO_PROXY"].map(std::env::var_os).into();
        let place =
            if url.is_empty() { Place::Folder(folder) } else { Place::Server { url, token, settings } };
        Self(ProcessBound::new(Arc::new(Handles::new(place))))
    }

    fn start(&self, operation: String, arguments: String, payload: Option<&[u8]>) -> io::Result<Call> {
        let (handles, payload) = (self.0.get().cloned(), payload.map(Vec::from));
        Call::start(|caller| async move {
            let handles = handles.ok_or_else(Event::inherited)?;
            let fields = serde_json::from_str(&arguments).map_err(|_| {
                Event::invalid(
                    "an argument is neither valid Unicode nor a finite number",
                    "Pass binary data as input or in a file, and None for no limit.",
                )
            })?;
            operations::perform(&operation, &handles, Request { fields, payload, caller }).await
        })
    }
}
