//! One message with its quoting undone, in a form that wrapping cannot change.
//!
//! Grammars are matched against the *tight* form: lower case, no white space, and `"` for every
//! kind of quote. A line may then break anywhere, even inside a word, and still match.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

use super::{escapes, quote};

/// A regular expression over the tight form. Spaces in it are only there for the reader.
pub(super) struct Pattern {
    /// Text that every match holds. Most messages lack it, so most patterns are never compiled.
    cue: &'static str,
    source: Cow<'static, str>,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub(super) const fn new(cue: &'static str, source: &'static str) -> Self {
        Self { cue, source: Cow::Borrowed(source), compiled: OnceLock::new() }
    }

    /// A pattern whose caller looks for its cues.
    pub(super) fn without_cue(source: String) -> Self {
        Self { cue: "", source: source.into(), compiled: OnceLock::new() }
    }

    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            RegexBuilder::new(&self.source.replace([' ', '\n'], ""))
                .unicode(false)
                .build()
                .expect("the patterns are constants, and the tests use each")
        })
    }
}

/// A match of a [`Pattern`].
pub(super) struct Match<'a> {
    message: &'a Message,
    captures: Captures<'a>,
    offset: usize,
}

impl Match<'_> {
    pub(super) fn start(&self) -> usize {
        self.offset + self.captures.get_match().start()
    }

    pub(super) fn end(&self) -> usize {
        self.offset + self.captures.get_match().end()
    }

    /// Where a named group matched.
    pub(super) fn range(&self, group: &str) -> Option<Range<usize>> {
        self.captures
            .name(group)
            .map(|found| self.offset + found.start()..self.offset + found.end())
    }

    /// A group that is a name: its case is kept, and breaks in it are closed.
    pub(super) fn name(&self, group: &str) -> Option<String> {
        self.range(group).map(|range| self.message.name(range))
    }
}

pub(super) struct Message {
    plain: String,
    tight: String,
    /// For each byte of `tight`, and for its end, the offset in `plain`.
    origins: Vec<usize>,
}

impl Message {
    pub(super) fn new(raw: &str) -> Self {
        let plain = escapes::undo(raw);
        let mut tight = String::with_capacity(plain.len());
        let mut origins = Vec::with_capacity(plain.len() + 1);
        for (at, character) in plain.char_indices() {
            tight.push(match character {
                ' ' | '\n' => continue,
                '\'' | '`' => '"',
                '!'..='~' => character.to_ascii_lowercase(),
                _ => '?',
            });
            origins.push(at);
        }
        origins.push(plain.len());
        Self { plain, tight, origins }
    }

    pub(super) fn len(&self) -> usize {
        self.tight.len()
    }

    /// The tight form within `range`, which may reach past the end.
    pub(super) fn tight(&self, range: Range<usize>) -> &str {
        &self.tight[range.start.min(self.len())..range.end.min(self.len())]
    }

    pub(super) fn all<'a>(&'a self, pattern: &'a Pattern) -> impl Iterator<Item = Match<'a>> {
        self.within(pattern, 0..self.len())
    }

    pub(super) fn within<'a>(
        &'a self,
        pattern: &'a Pattern,
        range: Range<usize>,
    ) -> impl Iterator<Item = Match<'a>> {
        let offset = range.start;
        let text = self.tight(range);
        text.contains(pattern.cue)
            .then(|| pattern.regex().captures_iter(text.as_bytes()))
            .into_iter()
            .flatten()
            .map(move |captures| Match { message: self, captures, offset })
    }

    /// The last match in the `reach` characters before `at`.
    pub(super) fn before<'a>(
        &'a self,
        pattern: &'a Pattern,
        at: usize,
        reach: usize,
    ) -> Option<Match<'a>> {
        self.within(pattern, at.saturating_sub(reach)..at).last()
    }

    /// The first match in the `reach` characters from `at`.
    pub(super) fn after<'a>(
        &'a self,
        pattern: &'a Pattern,
        at: usize,
        reach: usize,
    ) -> Option<Match<'a>> {
        self.within(pattern, at..at + reach).next()
    }

    /// The text as it was written, with its spaces and line breaks.
    pub(super) fn written(&self, range: Range<usize>) -> &str {
        let [start, end] = [range.start, range.end].map(|at| self.origins[at.min(self.len())]);
        self.plain[start..end].trim_end()
    }

    pub(super) fn name(&self, range: Range<usize>) -> String {
        self.written(range).replace([' ', '\n'], "")
    }

    /// The name that starts at `at`, where the grammar does not mark its end.
    pub(super) fn word(&self, at: usize, punctuation: &str) -> Option<String> {
        let rest = &self.plain[self.origins[at]..];
        let inside = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
        let word = rest.split(|c| !inside(c)).next()?.trim_end_matches(['.', ':', ',']);
        (!word.is_empty()).then(|| word.to_owned())
    }

    /// One line of prose for a reader, from `at` to the end of its message.
    pub(super) fn quote(&self, at: usize) -> String {
        quote::starting_at(&self.plain, self.origins[at])
    }

    /// The innermost error that holds `range`, on one line.
    pub(super) fn quote_around(&self, range: Range<usize>) -> String {
        quote::around(&self.plain, self.origins[range.start]..self.origins[range.end - 1])
    }

    /// The name that heads the block around `at`, as a container's does in `kubectl describe`.
    pub(super) fn heading(&self, at: usize) -> Option<String> {
        let is_name =
            |word: &&str| word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let lines = self.plain[..self.origins[at]].lines().rev();
        lines.filter_map(|line| line.trim().strip_suffix(':')).find(is_name).map(str::to_owned)
    }

    /// The number of line breaks before each of `places`, which are in order.
    pub(super) fn lines_before(&self, places: impl Iterator<Item = usize>) -> Vec<usize> {
        let (mut counted, mut lines) = (0, 0);
        let count = |at: usize| {
            lines += self.plain[counted..self.origins[at]].matches('\n').count();
            counted = self.origins[at];
            lines
        };
        places.map(count).collect()
    }

    /// The line that holds `at`, cut to `reach` characters before it and after it.
    pub(super) fn line_around(&self, at: usize, reach: usize) -> (&str, &str) {
        let mut before = &self.plain[self.origins[at.saturating_sub(reach)]..self.origins[at]];
        if at > reach {
            before = before.trim_start_matches(|c: char| !c.is_whitespace());
        }
        let after = self.written(at..at + reach);
        (before.rsplit('\n').next().unwrap_or(before), after.split('\n').next().unwrap_or(after))
    }
}
