use std::io::Write;

use oci_spec::image::{ANNOTATION_REF_NAME, Arch, MediaType};
use pvcheck_host::Job;
use pvcheck_model::error::Error;

use super::*;
use crate::blob::{digest_of, layout_path};
use crate::layer::Layer;

const LAYER: &[u8] = &[7; 2048];

fn config(architecture: &str) -> Vec<u8> {
    let rootfs = json!({"type": "layers", "diff_ids": [digest_of(LAYER)]});
    json!({"os": "linux", "architecture": architecture, "rootfs": rootfs}).to_string().into()
}

fn ours() -> String {
    Arch::default().to_string()
}

fn tar_of(files: &[(impl AsRef<str>, Vec<u8>)]) -> Vec<u8> {
    let mut tar = Vec::new();
    Layer::write(&mut tar, |tar| {
        tar.symlink("second/layer.tar", "../first/layer.tar")?;
        files
            .iter()
            .try_for_each(|(path, it)| tar.file(path.as_ref(), 0o644, it.len() as u64, &it[..]))
    })
    .unwrap();
    tar
}

/// As Docker wrote archives before version 25: a repeated layer is a link.
fn legacy(tags: Value, architecture: &str, layer: &[u8]) -> Vec<u8> {
    let manifest = json!([
        {"Config": "config.json", "RepoTags": tags, "Layers": ["second/layer.tar"]},
        {"Config": "config.json", "RepoTags": null, "Layers": ["first/layer.tar"]},
    ]);
    tar_of(&[
        ("manifest.json", manifest.to_string().into()),
        ("config.json", config(architecture)),
        ("first/layer.tar", layer.into()),
    ])
}

/// As Docker's containerd store writes them: the index lists platforms whose content is absent.
fn multi_platform(present: &str) -> Vec<u8> {
    let mut files = Vec::new();
    let mut add = |media_type: MediaType, bytes: Vec<u8>| {
        let descriptor =
            json!({"mediaType": media_type, "digest": digest_of(&bytes), "size": bytes.len()});
        files.push((layout_path(&digest_of(&bytes)), bytes));
        descriptor
    };
    let manifest = json!({
        "config": add(MediaType::ImageConfig, config(present)),
        "layers": [add(MediaType::ImageLayer, LAYER.into())],
    });
    let mut entry = add(MediaType::ImageManifest, manifest.to_string().into());
    entry["platform"] = json!({"os": "linux", "architecture": present});
    let absent = |os, it| {
        json!({
            "mediaType": MediaType::ImageManifest,
            "digest": format!("sha256:{:064}", 0),
            "size": 1,
            "platform": {"os": os, "architecture": it},
        })
    };
    let index =
        json!({"manifests": [absent("unknown", "unknown"), absent("linux", "mips"), entry]});
    let mut root = add(MediaType::ImageIndex, index.to_string().into());
    root["annotations"] = json!({oci::FULL_NAME: "a.test/multi:1", ANNOTATION_REF_NAME: "1"});
    files.push(("index.json".to_owned(), json!({"manifests": [root]}).to_string().into()));
    tar_of(&files)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn load(archives: &[&[u8]]) -> Result<Images> {
    let fixture = Fixture::new();
    let files =
        archives.iter().enumerate().map(|(index, it)| fixture.file(&format!("{index}.tar"), it));
    let loads = files.map(|file| file.display().to_string()).collect();
    Images::new(ImageOptions { loads, ..fixture.options() }, &Job::default())
}

#[test]
fn every_format_gives_the_same_content() {
    let plain = legacy(json!(["a:1", "b.test/c:2"]), &ours(), LAYER);
    for (archive, names) in [
        (gzip(&plain), &["a:1", "b.test/c:2"][..]),
        (plain, &["a:1", "b.test/c:2"]),
        (multi_platform(&ours()), &["a.test/multi:1"]),
    ] {
        let images = load(&[&archive]).unwrap();
        assert_eq!(images.loaded()[0].names, Vec::from_iter(names.iter().copied().map(name)));
        let image = images.resolve(&name(names[0]), &Job::default()).unwrap();
        assert_eq!((&image.id, layers(&image)), (&digest_of(&config(&ours())), vec![LAYER.into()]));
        assert!(images.overrides(&name(&format!("{}@{}", names[0], image.digest))));
        assert!(!images.overrides(&name(&format!("{}@sha256:00", names[0]))));
    }
}

#[test]
fn a_bad_archive_is_refused_with_its_cause() {
    let good = legacy(json!(["a:1"]), &ours(), LAYER);
    for (archive, cause) in [
        (b"FROM scratch\n".repeat(100), "not a tar archive"),
        (Vec::new(), "neither manifest.json nor index.json"),
        (tar_of(&[("manifest.json", b"{".into())]), "manifest.json is malformed"),
        (good[..good.len() - 2000].into(), "cut short in first/layer.tar"),
        (gzip(&good)[..100].into(), "compressed data is damaged"),
        (oci::ZSTD_MAGIC.into(), "compressed with zstd"),
        (legacy(Value::Null, &ours(), LAYER), "no image in it has a name"),
        (legacy(json!(["Not A Name"]), &ours(), LAYER), "not an image name"),
        (legacy(json!(["a:1"]), &ours(), b"other"), "layer.tar is damaged"),
        (legacy(json!(["a:1"]), "s390x", LAYER), "built for linux/s390x, but"),
        (multi_platform("s390x"), "built for linux/mips, linux/s390x, but"),
    ] {
        let Err(Error::Usage(message)) = load(&[&archive]) else { panic!("{cause}") };
        assert!(message.contains("0.tar: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn one_name_cannot_be_two_images() {
    let [first, second] = [ours(), String::new()].map(|it| legacy(json!(["a:1"]), &it, LAYER));
    load(&[&first, &first]).unwrap();
    assert!(
        matches!(load(&[&first, &second]), Err(Error::Usage(it)) if it.contains("already loaded"))
    );
}

#[test]
fn a_missing_file_is_not_taken_for_an_image() {
    let fixture = Fixture::new();
    let options = ImageOptions { loads: vec!["absent.tar".to_owned()], ..fixture.options() };
    let error = Images::new(options, &Job::default()).err().unwrap();
    assert_eq!(error.to_string(), "--load absent.tar: there is no such file");
}
