//! Durations, sizes and format versions, as users write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Gives a type that has `FromStr` and `Display` its YAML form: a string, checked as it is read.
macro_rules! written_as_text {
    ($type:ident, $description:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "description": $description})
            }
        }
    };
}
pub(crate) use written_as_text;

/// A length of time such as `90s` or `2m30s`: more than zero, and at most a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration)
                if !duration.is_zero() && duration <= Duration::from_secs(24 * 60 * 60) =>
            {
                Ok(Self(duration))
            }
            Ok(_) => Err(format!("`{text}` is not between 1ms and 24h")),
            Err(_) => {
                Err(format!("`{text}` is not a duration; write it with a unit, as in 90s or 2m"))
            }
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

written_as_text!(Span, "A duration, such as 90s or 2m.");

/// A number of bytes, written as a Kubernetes quantity such as `1Gi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let binary = BINARY_SUFFIXES
            .into_iter()
            .zip(1..)
            .map(|(suffix, power)| (suffix, 1024_f64.powi(power)));
        let decimal = DECIMAL_SUFFIXES
            .into_iter()
            .zip(1..)
            .map(|(suffix, power)| (suffix, 1000_f64.powi(power)));
        binary
            .chain(decimal)
            .chain([("m", 0.001), ("", 1.0)])
            .find_map(|(suffix, factor)| {
                Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * factor)
            })
            .filter(|bytes| *bytes > 0.0 && *bytes < i64::MAX as f64)
            .map(|bytes| {
                // 4.017 times 1000 comes out a little over 4017, which is no reason to round up.
                let is_whole = (bytes - bytes.round()).abs() <= bytes * 2.0 * f64::EPSILON;
                Self(if is_whole { bytes.round() } else { bytes.ceil() } as u64)
            })
            .ok_or_else(|| format!("`{text}` is not a size; write it as in 512Mi or 1Gi"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() / 10) as usize;
        match power.checked_sub(1) {
            Some(index) => write!(f, "{}{}", self.0 >> (10 * power), BINARY_SUFFIXES[index]),
            None => write!(f, "{}", self.0),
        }
    }
}

written_as_text!(Size, "A Kubernetes quantity, such as 1Gi.");

/// In a schema, text that needs no quotes where it looks like a number or a boolean.
pub struct Scalar;

impl JsonSchema for Scalar {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// The `version` of a stored file. Reading refuses any version but the one this release writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct FormatVersion;

const CURRENT_FORMAT: u64 = 1;

impl TryFrom<u64> for FormatVersion {
    type Error = String;

    fn try_from(version: u64) -> Result<Self, String> {
        if version == CURRENT_FORMAT {
            Ok(Self)
        } else {
            Err(format!(
                "format version {version} is unknown to this pvcheck, which reads version \
                 {CURRENT_FORMAT}"
            ))
        }
    }
}

impl From<FormatVersion> for u64 {
    fn from(_: FormatVersion) -> Self {
        CURRENT_FORMAT
    }
}

impl JsonSchema for FormatVersion {
    fn schema_name() -> Cow<'static, str> {
        "FormatVersion".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"const": CURRENT_FORMAT})
    }
}

/// A count with its noun, as in `1 pod` and `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_kubernetes_reads_them() {
        for (text, bytes) in [
            ("1Gi", 1 << 30),
            ("1.5Ki", 1536),
            ("2G", 2_000_000_000),
            ("1e3", 1000),
            ("1500m", 2),
            ("7", 7),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "1GB", "-1Gi", "0", "inf", "NaN", "9Ei"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_written_with_the_largest_exact_suffix() {
        assert_eq!(
            [1 << 30, 1536 << 20, 1000].map(|bytes| Size(bytes).to_string()),
            ["1Gi", "1536Mi", "1000"]
        );
    }

    #[test]
    fn a_duration_needs_a_unit_and_a_sane_length() {
        assert_eq!("2m30s".parse(), Ok(Span(Duration::from_secs(150))));
        for text in ["30", "0s", "100years"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
