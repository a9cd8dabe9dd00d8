//! Remembers what lines said, since a log repeats a few hundred sentences with other numbers.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use pvcheck_model::finding::Scope;

use super::progress::{Progress, Subject, logged_subject};
use super::statements::Said;

/// How many lines that said nothing, and how many that said something, are remembered.
const QUIET_LINES: usize = 500_000;
const TELLING_LINES: usize = 5_000;
/// The words after which a number is an error's code, and changes what a line means.
const BEFORE_A_CODE: [&[u8]; 3] = [b"error", b"code", b"ret"];

/// A line without its times, counts and generated names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape(u64);

impl Shape {
    /// The shape of two lines together.
    pub(super) fn after(self, previous: Self) -> Self {
        Self(self.0 ^ previous.0.rotate_left(1))
    }
}

#[derive(Default)]
pub(super) struct Memo {
    hasher: RandomState,
    scratch: Vec<u8>,
    quiet: HashSet<Shape>,
    /// A failure quotes its own line, so it is also filed under its subject.
    telling: HashMap<(Shape, Option<Subject>), Rc<[Said]>>,
    failing: HashSet<Shape>,
}

fn ends_a_word(byte: &u8) -> bool {
    !matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'.' | b'_')
}

impl Memo {
    pub(super) fn shape(&mut self, line: &str) -> Shape {
        let kept = &mut self.scratch;
        kept.clear();
        let (bytes, mut copied) = (line.as_bytes(), 0);
        while let Some(digit) = bytes[copied..].iter().position(u8::is_ascii_digit) {
            let (before, after) = bytes[copied..].split_at(digit);
            let start = before.iter().rposition(ends_a_word);
            let start = start.map_or(0, |separator| separator + 1);
            let length = after.iter().position(ends_a_word);
            let end = digit + length.unwrap_or(after.len());
            let word = &bytes[copied + start..copied + end];
            kept.extend_from_slice(&before[..start]);
            if word.len() <= 4 && follows_an_error(kept) {
                kept.extend_from_slice(word);
            } else if let [level @ (b'W' | b'E' | b'F'), _, _, _, _] = word {
                // klog writes its level and the date as one word.
                kept.push(*level);
            }
            copied += end;
        }
        kept.extend_from_slice(&bytes[copied..]);
        Shape(self.hasher.hash_one(&*kept))
    }

    /// Whether each of these lines has been met in an entry that said nothing.
    pub(super) fn are_quiet(&self, mut lines: impl Iterator<Item = Shape>) -> bool {
        lines.all(|line| self.quiet.contains(&line))
    }

    pub(super) fn note_quiet(&mut self, lines: impl Iterator<Item = Shape>) {
        if self.quiet.len() > QUIET_LINES {
            self.quiet.clear();
        }
        self.quiet.extend(lines);
    }

    /// What an entry of this one line says, and about what, if one like it has been read.
    pub(super) fn recall(&self, shape: Shape, line: &str) -> Option<(Rc<[Said]>, Option<Subject>)> {
        let subject = logged_subject(line);
        let key = (shape, self.failing.contains(&shape).then(|| subject.clone()).flatten());
        let said = self.telling.get(&key)?;
        said.iter().all(|said| names_only(said, line)).then(|| (said.clone(), subject))
    }

    pub(super) fn note(
        &mut self,
        shape: Shape,
        line: &str,
        said: &[Said],
        about: Option<&Subject>,
    ) {
        if logged_subject(line).as_ref() != about {
            return;
        }
        if self.telling.len() > TELLING_LINES {
            self.telling.clear();
            self.failing.clear();
        }
        let fails = said.iter().any(|said| matches!(said, Said::Failure(..)));
        self.failing.extend(fails.then_some(shape));
        self.telling.insert((shape, about.filter(|_| fails).cloned()), said.into());
    }
}

fn follows_an_error(text: &[u8]) -> bool {
    let end = text.iter().rposition(u8::is_ascii_alphabetic).map_or(0, |last| last + 1);
    let ends_with =
        |word: &&[u8]| text[end.saturating_sub(word.len())..end].eq_ignore_ascii_case(word);
    text.len() - end < 4 && BEFORE_A_CODE.iter().any(ends_with)
}

/// Whether every name in what was said is a whole word of the line. A shape leaves out the names
/// that hold a digit, so two lines of one shape may be about different things.
fn names_only(said: &Said, line: &str) -> bool {
    let is_there = |name: &String| {
        let is_edge = |byte: Option<&u8>| {
            byte.is_none_or(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-')
        };
        let bytes = line.as_bytes();
        !name.contains(|c: char| c.is_ascii_digit())
            || memchr::memmem::find_iter(bytes, name)
                .any(|at| is_edge(bytes[..at].last()) && is_edge(bytes.get(at + name.len())))
    };
    match said {
        Said::Failure(finding, _) => {
            let namespace = match &finding.namespace {
                Some(Scope::Namespace(name)) => Some(name),
                _ => None,
            };
            let names =
                [&finding.user, &finding.name, &finding.action, &finding.group, &finding.resource];
            names.into_iter().flatten().chain(namespace).all(is_there)
        }
        Said::Progress(Progress::Pulled(image)) => is_there(image),
        Said::Progress(_) | Said::Unknown(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_generated_names_leave_a_shape_alone_and_levels_and_codes_do_not() {
        let mut memo = Memo::default();
        let mut same = |one, other| memo.shape(one) == memo.shape(other);
        assert!(same("I0102 03:04:05.6 made pvc-1a in 3ms", "I1130 23:14:15.77 made pvc-f9 in 1s"));
        assert!(!same("I0102 03:04:05.6 stop", "F0102 03:04:05.6 stop"));
        assert!(!same("mount error(13)", "mount error(5)"));
        assert!(!same("googleapi: Error 403: no", "googleapi: Error 404: no"));
        assert!(!same("made pvc-1a", "lost pvc-1a"));
    }
}
