//! Puts the parser's errors in the words of someone who writes YAML.

use serde_saphyr::Error;
use serde_saphyr::budget::BudgetBreach;

use super::{MAX_ALIASED_NODES, MAX_DEPTH, MAX_DOCUMENTS, MAX_NODES, NO_BREAK_SPACE, Outline};
use crate::input::{InputError, MAX_FILE_BYTES, Source, closest};

pub(super) fn explain(error: &Error, text: &str, file: &str) -> InputError {
    let place = error.location().filter(|location| location.line() > 0);
    let may_be_mapping =
        !matches!(error.without_snippet(), Error::Unexpected { expected: "mapping start", .. });
    let subject = || match place.and_then(|place| Outline::of(text).path_to(&place, may_be_mapping))
    {
        Some(path) => format!("`{}`", path.trim_start_matches('.')),
        None => "this".to_owned(),
    };
    let cause = cause(error, subject);
    let Some(place) = place else { return InputError::new(Source::file(file), cause) };
    let (line, column) = (place.line(), place.column());
    let cause = cause.trim_end_matches(&format!(" at line {line}, column {column}"));
    // The parser only stumbles on the line after a key that it took for plain text.
    let nearby = text.lines().zip(1..).skip(line.saturating_sub(2) as usize).take(2);
    let mut pasted = nearby.filter_map(|(text, line)| Some((line, paste_damage(text)?)));
    let (line, cause) = pasted.next().unwrap_or((line, cause));
    InputError::new(Source::at(file, line), cause)
}

/// `subject` names the value at fault, for which it parses the text again.
fn cause(error: &Error, subject: impl Fn() -> String) -> String {
    let must_be = |what: &str| format!("{} must be {what}", subject());
    match error.without_snippet() {
        Error::AliasError { error, .. } => cause(error, subject),
        Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        Error::SerdeMissingField { field, .. } => format!("`{field}` is missing"),
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("`{key}` is given twice"),
        Error::Unexpected { expected: "sequence start", .. } => must_be("a list, as in `[a, b]`"),
        Error::Unexpected { expected: "mapping start", .. } => {
            must_be("a mapping, as in `{key: value}`")
        }
        Error::Unexpected { expected: "string scalar", .. }
        | Error::ExternallyTaggedEnumExpectedScalarOrMapping { .. } => {
            must_be("a single value, not a list or a mapping")
        }
        Error::InvalidScalar { ty: "boolean", .. } => must_be("`true` or `false`"),
        Error::InvalidScalar { ty: "u8" | "u16" | "u32" | "u64" | "usize", .. } => {
            must_be("a whole number that is neither negative nor too large")
        }
        Error::SerdeInvalidType { expected, .. } => must_be(expected),
        Error::NullIntoString { .. } => format!("{} has no value", subject()),
        Error::Budget { breach, .. } => beyond(breach),
        Error::AliasReplayLimitExceeded { .. } => {
            format!("aliases stand for more than the limit of {MAX_ALIASED_NODES} nodes")
        }
        Error::AliasReplayStackDepthExceeded { max_depth, .. } => {
            format!("aliases are nested deeper than the limit of {max_depth} levels")
        }
        // The scanner looks ahead through brackets, and meets a higher limit of its own first.
        Error::ExternalMessage { msg, .. } if msg == "recursion limit exceeded" => too_deep(),
        other => other.render_with_formatter(&serde_saphyr::UserMessageFormatter),
    }
}

fn unknown(what: &str, word: &str, expected: &[&'static str]) -> String {
    match closest(word, expected.iter().copied()) {
        Some(meant) => format!("unknown {what} `{word}`; did you mean `{meant}`?"),
        None => format!("unknown {what} `{word}`; expected one of: {}", expected.join(", ")),
    }
}

fn too_deep() -> String {
    format!("nested deeper than the limit of {MAX_DEPTH} levels")
}

fn beyond(breach: &BudgetBreach) -> String {
    // The parser stops at the first one too many.
    let limit = match breach {
        BudgetBreach::Depth { .. } => return too_deep(),
        BudgetBreach::Documents { .. } => format!("{MAX_DOCUMENTS} documents"),
        BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => format!("{MAX_NODES} nodes"),
        BudgetBreach::ScalarBytes { .. } => {
            format!("{} MiB of text, with its aliases spelt out", MAX_FILE_BYTES >> 20)
        }
        BudgetBreach::Aliases { aliases } => format!("{} aliases", aliases - 1),
        BudgetBreach::Anchors { anchors } => format!("{} anchors", anchors - 1),
        BudgetBreach::MergeKeys { merge_keys } => format!("{} `<<` keys", merge_keys - 1),
        BudgetBreach::RecordedAnchorEvents { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
            return "its anchors hold too much to read".to_owned();
        }
        _ => return "too large to read".to_owned(),
    };
    format!("holds more than the limit of {limit}")
}

/// What copying from a web page or a chat did to a line.
pub(super) fn paste_damage(line: &str) -> Option<&'static str> {
    let content = line.trim_start_matches([' ', '-']);
    if line.starts_with("```") {
        Some("this is a Markdown code fence; remove it")
    } else if content.starts_with(NO_BREAK_SPACE) || content.contains(":\u{a0}") {
        Some("this line has a no-break space (U+00A0) where YAML needs a plain one")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use crate::variant::VariantFile;
    use crate::yaml::{parse, parse_documents};

    #[test]
    fn a_value_of_the_wrong_shape_is_named_by_its_key() {
        for (text, expected) in [
            ("name: a\nmanifests: lp.yaml", "f:2: `manifests` must be a list"),
            ("manifests:\n  a: b", "f:2: `manifests` must be a list"),
            ("manifests:\n- a: b", "f:2: `manifests[0]` must be a single value"),
            ("allow:\n- pods", "f:2: `allow[0]` must be a mapping"),
            ("chart:\n- source: a", "f:2: `chart` must be a mapping"),
            ("name:\n- a", "f:2: `name` must be a single value"),
            ("chart: ./chart", "f:1: `chart` must be a mapping"),
            ("{size: 1Gi, storageClass: fast}", "f:1: `storageClass` must be a mapping"),
            ("capabilities: [clone]", "f:1: `capabilities` must be a mapping"),
            ("capabilities:\n- clone", "f:2: `capabilities` must be a mapping"),
            ("chart:\n  set:\n    image:\n      tag: a", "f:4: `chart.set.image` must be a single"),
            ("patches: [{}, {revoke: get pods}]", "f:1: `patches[1].revoke` must be a list"),
            ("name: &a x\nmanifests: *a", "f:2: `manifests` must be a list"),
            ("rbacOnly: maybe", "f:1: `rbacOnly` must be `true` or `false`"),
            ("burst: {claims: -1}", "f:1: `burst.claims` must be a whole number"),
            ("allow: [{resource: pods, reason: ~}]", "f:1: `allow[0].reason` has no value"),
            ("allow: [{resource: pods}]", "f:1: `reason` is missing"),
            ("size: 1\nsize: 2", "f:2: `size` is given twice"),
            ("- a", "f:1: this must be a mapping"),
        ] {
            let error = parse::<VariantFile>(text, "f").unwrap_err().to_string();
            assert!(error.starts_with(expected), "{text:?} gave {error}");
        }
    }

    #[test]
    fn each_limit_is_named() {
        let nested = |levels| format!("a: {}{}", "[".repeat(levels), "]".repeat(levels));
        let repeated =
            |value: String, times| format!("a: &a {value}\nb: [{}]", "*a,".repeat(times));
        for (text, expected) in [
            (nested(101), "nested deeper than the limit of 100 levels"),
            (nested(5000), "nested deeper than the limit of 100 levels"),
            ("---\n".repeat(100_001), "holds more than the limit of 100000 documents"),
            (
                repeated(format!("[{}]", "x,".repeat(1000)), 51),
                "aliases stand for more than the limit of 50000 nodes",
            ),
            (
                repeated("x".repeat(1 << 16), 1025),
                "holds more than the limit of 64 MiB of text, with its aliases spelt out",
            ),
        ] {
            assert_eq!(parse_documents(&text, "f").unwrap_err().cause, expected);
        }
    }
}
