//! Shows a finding: its cause, where it is, the fix to copy and the evidence.

use pvcheck_model::finding::Finding;

use super::styled_text::{BOLD, PLAIN, Palette, StyledText, style};
use crate::text::shorten;
use crate::view::Tone;
use crate::wording;

/// The most pieces of evidence to show, and the most lines of each.
const EXCERPTS: usize = 2;
const EXCERPT_LINES: usize = 12;
/// Programs log whole objects on one line.
const LINE_BYTES: usize = 500;

/// Shows findings as text that is safe to print. It is empty where there are none.
pub fn findings_text(findings: &[Finding], palette: Palette) -> String {
    let mut out = StyledText::new(palette);
    for finding in findings {
        let tone = if finding.allowed.is_some() { Tone::Tolerated } else { Tone::Bad };
        out.headline(&format!("[{}]", wording::codes(finding)), &style(tone), &finding.message);
        if let Some(reason) = &finding.allowed {
            out.field("allow", &PLAIN, &format!("allowed in config: {reason}"));
        }
        remedy(&mut out, finding);
        evidence(&mut out, finding);
    }
    out.finish()
}

pub(super) fn remedy(out: &mut StyledText, finding: &Finding) {
    if let Some(place) = wording::place(finding) {
        out.field("where", &PLAIN, &place);
    }
    if let Some(fix) = &finding.fix {
        out.field("fix", &BOLD, &fix.summary);
        if let Some(snippet) = &fix.snippet {
            out.code(snippet, |_| PLAIN.green());
        }
    }
}

pub(super) fn evidence(out: &mut StyledText, finding: &Finding) {
    // Every witness of a refused request repeats the API server's sentence.
    let excerpts = if finding.verb.is_some() { 1 } else { EXCERPTS };
    for excerpt in finding.evidence.iter().take(excerpts) {
        let lines: Vec<_> = excerpt.text.lines().map(|line| shorten(line, LINE_BYTES)).collect();
        out.quote("seen", &format!("{}: {}", excerpt.origin, lines.join("\n")), EXCERPT_LINES);
    }
}
