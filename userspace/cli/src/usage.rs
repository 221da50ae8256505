//! The error for a bad request.

/// What was asked for makes no sense. The exit status is 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl UsageError {
    pub fn from_error(error: impl std::fmt::Display) -> Self {
        Self(format!("{error:#}"))
    }
}

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}
