//! The one redactor, which removes tokens, keys and Secret values from all that leaves the process.
//!
//! Logs and events also pass it as they are captured, since a secret that a later step cut in two
//! would no longer be recognised.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{LazyLock, PoisonError, RwLock};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use regex::Regex;
use serde_json::{Value, json};

use crate::evidence::REDACTED;
use crate::finding::{Excerpt, Finding, Fix};
use crate::input::Source;
use crate::object::Object;
use crate::record::{CaseRecord, CellRecord, Moment, Repair, RunRecord};
use crate::reproduction::Verdict;

/// A shorter value, such as `admin` or `true`, is a common word, and removing it would garble the
/// logs.
const SHORTEST_SECRET: usize = 6;
const SENSITIVE_NAME: &str = "(?i:passw(?:or)?d|secret_?(?:access_?)?key|client_?secret\
    |(?:session|access|auth|refresh|bearer)_?token|(?:api|account|private)[_-]?key\
    |client-key-data)";

/// What is a credential by its shape. The first group that matches is the label, which is kept.
static SHAPES: LazyLock<Regex> =
    LazyLock::new(|| {
        pattern(&[
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"(?-u:\b)(?:AKIA|ASIA)[A-Z0-9]{16}",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r"((?:Bearer|(?i:authorization)\W{1,5}Basic) )[\w.~+/=-]{12,}",
        r"(://[^\s/:@]+:)[^\s/@]+@",
        &format!(r#"({SENSITIVE_NAME}\\?"?(?:=\\?"?|: ?\\?"))[^\s"\\,;&]{{4,}}"#),
        &format!(r"({SENSITIVE_NAME}(?:: | = ))[\w+/=-]*[0-9][\w+/=-]{{7,}}"),
    ].join("|"))
    });

/// A setting within a Secret that holds a whole config file.
static SETTING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?i:pass|secret|token|key)\w*"?\s*[:=]\s*"?([^\s",]+)"#));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static REDACTOR: LazyLock<RwLock<Redactor>> = LazyLock::new(RwLock::default);

/// From now on, hides the values of the Secrets among `objects`, and leaves the objects' names
/// alone.
pub fn hide_secrets<'a>(objects: impl IntoIterator<Item = &'a Object>) {
    REDACTOR.write().unwrap_or_else(PoisonError::into_inner).learn(objects);
}

/// The same for a Secret that a cluster holds.
pub fn hide_secret(secret: &Secret) {
    hide_secrets([&Object { value: json!(secret), source: Source::default() }]);
}

/// `text` without its secrets.
pub fn redacted(text: &str) -> String {
    REDACTOR.read().unwrap_or_else(PoisonError::into_inner).redact(text)
}

/// A value with text in it that may hold a secret.
pub trait Redact {
    /// Removes the secrets.
    fn redact(&mut self);
}

impl Redact for String {
    fn redact(&mut self) {
        *self = redacted(self);
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

macro_rules! redact_fields {
    ($($type:ty: $($field:ident),+;)+) => {
        $(impl Redact for $type {
            fn redact(&mut self) { $(self.$field.redact();)+ }
        })+
    };
}

redact_fields! {
    RunRecord: cells;
    CellRecord: cases, findings, lint, notes, repair, reproduction, timeline;
    CaseRecord: message, details, findings, skipped_checks, failed_attempts, logs;
    Repair: message, changes, diff, manifest, patch, policy;
    Verdict: message;
    Moment: text;
    Finding: message, user, name, fix, next, evidence;
    Fix: summary, snippet;
    Excerpt: text;
}

#[derive(Default)]
struct Redactor {
    secrets: BTreeSet<String>,
    /// Names that reports show anyway. A Secret often repeats one, such as its own namespace.
    public: BTreeSet<String>,
    matcher: Option<AhoCorasick>,
}

impl Redactor {
    fn learn<'a>(&mut self, objects: impl IntoIterator<Item = &'a Object>) {
        let known = (self.secrets.len(), self.public.len());
        for object in objects {
            self.public
                .extend(object.namespace().into_iter().chain([object.name()]).map(str::to_owned));
            // Helm's record of a release is large, and holds nothing that is not also installed.
            if object.kind() == "Secret" && object.text("/type") != Some("helm.sh/release.v1") {
                values(&object.value).for_each(|value| self.add(&value));
            }
        }
        if (self.secrets.len(), self.public.len()) != known {
            // A name that holds a secret is matched too, so that it wins as the longer match and
            // stays whole.
            let holds_secret =
                |name: &&String| self.secrets.iter().any(|secret| name.contains(secret));
            let patterns = self.secrets.iter().chain(self.public.iter().filter(holds_secret));
            self.matcher =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns).ok();
        }
    }

    /// Adds `value` in each form in which a program may print it.
    fn add(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        if text.trim().len() < SHORTEST_SECRET {
            return;
        }
        let quoted = Value::from(text.trim()).to_string();
        let whole = [BASE64_STANDARD.encode(value), quoted[1..quoted.len() - 1].to_owned()];
        let settings =
            SETTING.captures_iter(&text).filter_map(|found| Some(found.get(1)?.as_str()));
        // Logs are read a line at a time. The marker lines of a PEM block are needed to find other
        // keys.
        let parts =
            text.lines().map(str::trim).filter(|line| !line.starts_with("-----")).chain(settings);
        self.secrets.extend(
            parts.map(str::to_owned).chain(whole).filter(|part| part.len() >= SHORTEST_SECRET),
        );
    }

    fn redact(&self, text: &str) -> String {
        let mut kept = Cow::Borrowed(text);
        if let Some(matcher) = self.matcher.as_ref().filter(|matcher| matcher.is_match(text)) {
            let mut replaced = String::new();
            matcher.replace_all_with(text, &mut replaced, |_, found, output| {
                output.push_str(if self.public.contains(found) { found } else { REDACTED });
                true
            });
            kept = Cow::Owned(replaced);
        }
        let hide = |found: &regex::Captures<'_>| {
            let label = found.iter().skip(1).flatten().next().map_or("", |label| label.as_str());
            format!("{label}{REDACTED}{}", if label.starts_with("://") { "@" } else { "" })
        };
        SHAPES.replace_all(&kept, hide).into_owned()
    }
}

fn values(secret: &Value) -> impl Iterator<Item = Vec<u8>> {
    let texts = |field: &str| {
        secret[field].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str())
    };
    // A value that is not base64 is refused by the API server, which may quote it.
    let decoded = texts("data")
        .map(|text| BASE64_STANDARD.decode(text.replace('\n', "")).unwrap_or_else(|_| text.into()));
    decoded.chain(texts("stringData").map(Vec::from))
}

/// Redacts a log line by line. It follows a private key over the lines, since its body has no shape
/// of its own.
#[derive(Default)]
pub struct LineRedactor {
    inside: bool,
}

impl LineRedactor {
    /// The next line of the log, without its secrets.
    pub fn redacted(&mut self, line: &str) -> String {
        redacted(self.filter(line))
    }

    fn filter<'a>(&mut self, line: &'a str) -> &'a str {
        let is_body = self.inside
            && line.trim().chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        // Any other line ends the block, so that a stray marker cannot hide the rest of the log.
        self.inside = is_body
            || (line.contains("-----BEGIN ") && line.trim_end().ends_with("PRIVATE KEY-----"));
        if is_body { REDACTED } else { line }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(manifest: &str) -> Redactor {
        let mut redactor = Redactor::default();
        redactor.learn(&crate::yaml::parse_objects(manifest, "test").unwrap());
        redactor
    }

    #[test]
    fn a_secret_value_goes_in_every_form() {
        let redactor = knowing(
            "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: storage}, data: {a: \
             aHVudGVyMjI=},
              stringData: {b: 'say \"quoted\"', conf: \"[main]\\nuserKey = inner-value\\n\", \
              home: storage, user: admin}}",
        );
        assert_eq!(
            redactor.redact(r#"hunter22 aHVudGVyMjI= say \"quoted\" inner-value admin in storage"#),
            "[redacted] [redacted] [redacted] [redacted] admin in storage"
        );
    }

    #[test]
    fn credentials_are_known_by_shape() {
        for (line, expected) in [
            ("token eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln here", "token [redacted] here"),
            ("id=AKIAABCDEFGHIJKLMNOP", "id=[redacted]"),
            ("Authorization: Bearer abcdef0123456789", "Authorization: Bearer [redacted]"),
            ("mount smb://joe:s3cret@host/share", "mount smb://joe:[redacted]@host/share"),
            ("-o user=joe,password=s3cret,vers=3", "-o user=joe,password=[redacted],vers=3"),
            (r#"{\"clientSecret\":\"s3cret\"}"#, r#"{\"clientSecret\":\"[redacted]\"}"#),
            ("aws_secret_access_key = ab1cdefghijk/lmn", "aws_secret_access_key = [redacted]"),
            (
                r"k=-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY----- end",
                "k=[redacted] end",
            ),
        ] {
            assert_eq!(Redactor::default().redact(line), expected);
        }
    }

    #[test]
    fn errors_about_secrets_stay_whole() {
        let line = "cannot read password: secrets \"api-key\" is forbidden: User \
            \"system:serviceaccount:a:b\" cannot get resource \"secrets\"";
        assert_eq!(Redactor::default().redact(line), line);
    }

    #[test]
    fn a_key_block_hides_its_body_and_nothing_after() {
        let mut block = LineRedactor::default();
        let lines =
            ["-----BEGIN RSA PRIVATE KEY-----", "MIIEow+/", "AAAA==", "pods is forbidden", "word"];
        assert_eq!(
            lines.map(|line| block.filter(line)),
            [lines[0], REDACTED, REDACTED, lines[3], lines[4]]
        );
    }
}
