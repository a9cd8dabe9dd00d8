//! Finds the words that every match of a regular expression holds.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind};

/// Texts of which each match holds at least one, or nothing if the expression has no such texts.
pub(super) fn of(expression: &str) -> Option<Vec<Vec<u8>>> {
    let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
    required(&parser.parse(expression).ok()?)
}

fn required(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(vec![literal.0.to_vec()]),
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required(&repeated.sub),
        // A longer cue is met by chance less often.
        HirKind::Concat(parts) => {
            parts.iter().filter_map(required).max_by_key(|cues| cues.iter().map(Vec::len).min())
        }
        HirKind::Alternation(choices) => {
            Some(choices.iter().map(required).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cue_is_never_optional() {
        assert_eq!(of("ab(?:longest)?.(?:one|three)"), Some(vec![b"one".into(), b"three".into()]));
        assert_eq!(of("word|[a-z]+"), None);
    }
}
