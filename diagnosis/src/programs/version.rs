//! A program's version, as its image's tag gives it.

use std::fmt;

/// A major version, a minor version and a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads a tag such as `v6.3.0` or `6.3.0-build.4`.
    pub fn of_tag(tag: &str) -> Option<Self> {
        let numbers = tag.trim_start_matches('v').split(['-', '+', '_']).next()?;
        match numbers.split('.').map(str::parse).collect::<Result<Vec<_>, _>>().ok()?[..] {
            [major, minor, patch] => Some(Self(major, minor, patch)),
            _ => None,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.0, self.1, self.2)
    }
}

/// The versions from one up to, and not including, another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions(Version, Version);

impl Versions {
    /// Every version.
    pub const ALL: Self = Self(Version(0, 0, 0), Version(u32::MAX, 0, 0));

    /// This minor version and all later ones.
    pub const fn since(major: u32, minor: u32) -> Self {
        Self::starting_at(Version(major, minor, 0))
    }

    /// This version and all later ones.
    pub const fn starting_at(first: Version) -> Self {
        Self(first, Self::ALL.1)
    }

    /// Those of them that precede this minor version.
    #[must_use]
    pub const fn before(self, major: u32, minor: u32) -> Self {
        Self(self.0, Version(major, minor, 0))
    }

    /// Whether `version` is one of them.
    pub fn contains(self, version: Version) -> bool {
        (self.0..self.1).contains(&version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_version_is_read_from_a_tag() {
        assert_eq!(Version::of_tag("v6.3.0-build.4"), Some(Version(6, 3, 0)));
        assert_eq!(["latest", "v4.14", "1.2.3.4", ""].map(Version::of_tag), [None; 4]);
    }
}
