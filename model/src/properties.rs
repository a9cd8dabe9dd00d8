//! What holds for every input of the parsers.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::image::ImageRef;
use crate::input::decode;
use crate::units::Size;
use crate::variant::VariantFile;
use crate::yaml;

/// Pieces that mean something to YAML, to kubectl or to the reader of text.
const PIECES: &[&str] = &[
    "a",
    "yes",
    "No",
    "null",
    "~",
    "0",
    "644",
    "0x1f",
    "1e3",
    "_",
    ".",
    ".inf",
    "-",
    "- ",
    ": ",
    ":",
    " ",
    "\n",
    "\t",
    "#",
    "'",
    "\"",
    "\\",
    "[",
    "]",
    "{",
    "}",
    ",",
    "&a",
    "*a",
    "!",
    "|",
    ">",
    "%",
    "?",
    "<<",
    "---",
    "é",
    "日",
    "🙂",
    "\u{1b}",
    "items",
    "kind: List",
    "chart",
    "set",
];

fn text() -> impl Strategy<Value = String> {
    vec(select(PIECES), 0..5).prop_map(|pieces| pieces.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        6 => text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn image() -> impl Strategy<Value = String> {
    let parts = (
        select(&["", "docker.io/", "index.docker.io/", "localhost/", "a.io:5000/"][..]),
        vec(select(&["a", "library", "b-c", "d.e", "0_f"][..]), 1..4),
        select(&["", ":v1.2", ":5000", ":_A"][..]),
        select(&["", "@sha256:0f"][..]),
    );
    parts.prop_map(|(host, path, tag, digest)| format!("{host}{}{tag}{digest}", path.join("/")))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(19),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_encoding_and_line_ending_gives_the_same_text(
        text in text(),
        ending in select(&["\n", "\r\n", "\r"][..]),
        mark in select(&["", "\u{feff}"][..]),
    ) {
        let text = format!("#{}", text.replace('\0', ""));
        let saved = text.replace('\n', ending);
        let marked = format!("\u{feff}{saved}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
        let utf8 = format!("{mark}{saved}").into_bytes();
        for bytes in [utf8, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            prop_assert_eq!(&decode(&bytes, "f").unwrap(), &text);
        }
    }

    #[test]
    fn any_bytes_are_decoded_or_refused(
        bytes in vec(select(&[0, b'a', b'\r', b'\n', 0xC3, 0xA9, 0xD8, 0xFE, 0xFF][..]), 0..8),
    ) {
        prop_assert!(!decode(&bytes, "f").is_ok_and(|text| text.contains('\r')));
    }

    #[test]
    fn written_yaml_reads_back_the_same(value in value()) {
        let document = serde_json::json!({"key": value});
        let written = yaml::to_string(&document);
        let read = yaml::parse_documents(&written, "f").map(|mut all| all.remove(0).0);
        prop_assert_eq!(read, Ok(document), "{}", written);
    }

    #[test]
    fn any_text_is_read_or_refused_at_one_of_its_lines(lines in vec(text(), 0..6)) {
        let text = lines.join("\n");
        let as_objects = yaml::parse_objects(&text, "f").err();
        let errors = [as_objects, yaml::parse::<VariantFile>(&text, "f").err()];
        for line in errors.into_iter().flatten().filter_map(|error| error.place.line) {
            // The end of the text may count as one more line.
            prop_assert!((1..=text.split('\n').count() as u64 + 1).contains(&line));
        }
    }

    #[test]
    fn a_written_size_reads_back_the_same(count in 1..1_u64 << 22, shift in 0..=40_u32) {
        let size = Size(count << shift);
        prop_assert_eq!(size.to_string().parse(), Ok(size));
    }

    #[test]
    fn a_size_with_a_decimal_point_is_exact(thousandths in 1..100_000_u64, power in 0..3_usize) {
        let suffix = ["k", "M", "G"][power];
        let text = format!("{}.{:03}{suffix}", thousandths / 1000, thousandths % 1000);
        let bytes = thousandths * 1000_u64.pow(power as u32);
        prop_assert_eq!(text.parse(), Ok(Size(bytes)), "{}", text);
    }

    #[test]
    fn an_image_name_in_full_names_the_same_image(name in image(), junk in text()) {
        let image = name.parse::<ImageRef>().unwrap();
        for image in [image].into_iter().chain(format!("{name}{junk}").parse()) {
            prop_assert_eq!(image.to_string().parse(), Ok(image));
        }
    }
}
