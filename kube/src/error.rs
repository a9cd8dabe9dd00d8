//! A request that the API server refused or did not answer.

use std::error::Error as _;

use pvcheck_model::error::Error;
use pvcheck_model::stop::Stop;

/// A request of pvcheck's own that failed, which by itself says nothing about the thing under test.
#[derive(Clone, Debug, thiserror::Error)]
#[error("could not {action}: {cause}")]
pub struct ApiError {
    /// What was asked, such as `create Pod default/a`.
    pub action: String,
    /// What the server said, or why it did not answer.
    pub cause: String,
    /// The HTTP status, where the server answered.
    pub code: Option<u16>,
}

impl ApiError {
    /// A failure that has no HTTP status.
    pub fn unanswered(action: &str, cause: impl ToString) -> Self {
        Self { action: action.to_owned(), cause: cause.to_string(), code: None }
    }

    pub(crate) fn new(action: &str, error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self { code: Some(status.code), ..Self::unanswered(action, status.message) };
        }
        // The outer errors say only which layer failed.
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let root = causes.last().map(|cause| format!(": {cause}")).unwrap_or_default();
        Self::unanswered(action, format!("{}{root}", error.to_string().trim_end_matches(&root)))
    }

    /// Whether the server answered with this status.
    pub fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Environment(format!("the API server failed: {error}"))
    }
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::error(error.to_string())
    }
}
