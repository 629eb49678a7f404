//! How the engine carries a request.

use async_trait::async_trait;
use cofferdam_api::{CallOptions, Error, Kind, Operation, Perform, Result, Streams};

use crate::call::Sandbox;

/// An operation that the engine performs on one sandbox.
// Its future is boxed, so that it is compiled here and not again in each program that calls it.
#[async_trait]
pub trait Execute: Operation {
    async fn execute(self, call: Call<'_>) -> Result<Self::Output>;
}

/// What comes with a request.
pub struct Call<'a> {
    /// With this call's patience and policy.
    pub sandbox: &'a Sandbox,
    /// They have been checked.
    pub options: CallOptions,
    pub streams: Streams<'a>,
}

impl<O: Execute> Perform<O> for Sandbox {
    async fn perform(&self, request: O, mut options: CallOptions, streams: Streams<'_>) -> Result<O::Output> {
        options.id.take_if(|_| !O::ROUTE.kind.is_keyed());
        options.passive &= matches!(O::ROUTE.kind, Kind::Query | Kind::Read);
        options.check()?;
        let sandbox = self.clone().with_options(&options);
        request
            .execute(Call { sandbox: &sandbox, options, streams })
            .await
            .map_err(|error| self.under_alias(crate::backend::blame_labels(error, &self.record().layout)))
    }
}

impl Sandbox {
    /// With a call's patience and policy.
    #[must_use]
    pub fn with_options(self, options: &CallOptions) -> Self {
        let sandbox = if options.passive { self.passive() } else { self };
        let sandbox = options.patience.into_iter().fold(sandbox, Self::with_patience);
        options.repair.into_iter().fold(sandbox, Self::with_repair)
    }

    /// The error as someone is to read it who knows the sandbox by its alias.
    pub fn under_alias(&self, error: Error) -> Error {
        if self.name() == self.own_name() {
            error
        } else {
            error.renaming(&self.own_group_name(), self.group_name())
        }
    }

    fn own_group_name(&self) -> String {
        self.record().group.as_ref().map_or(self.own_name(), |group| &group.name).into()
    }

    /// As its caller knows it. Each member's name begins with this.
    pub(crate) fn group_name(&self) -> &str {
        let service = &self.own_name()[self.own_group_name().len()..];
        self.name().strip_suffix(service).unwrap_or(self.name())
    }
}
