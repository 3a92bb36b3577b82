//! Reading values as people type them.

/// A value that cannot be used. The text names the cause and what would be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Says which field or parameter held the value.
    pub fn at(self, field: &str) -> Self {
        Self(format!("{field}: {}", self.0))
    }
}

/// Picks a choice by name, whatever the letter case and surrounding space.
pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        Invalid(format!("{text:?} is not accepted; use one of {}", names.join(", ")))
    })
}
