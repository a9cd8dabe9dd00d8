//! Recipes that run Go or BusyBox.

use std::path::Path;
use std::sync::{Arc, Mutex};

use pvcheck_host::cache::Cache;
use pvcheck_host::command::Command;
use pvcheck_host::tools::{Tool, Tools};
use pvcheck_host::{Job, Update};
use pvcheck_images::{Image, ImageOptions, Images};
use pvcheck_model::error::{Error, Result};
use pvcheck_model::image::{Pull, Recipe};
use serde_json::{Value, json};

use crate::{PATIENCE, delegated, read_json, shared_tools, unpack, write};

/// Assembles recipes in a cache of its own, and counts the builds.
struct Builder {
    cache: tempfile::TempDir,
    builds: Arc<Mutex<u32>>,
}

impl Builder {
    fn new() -> Self {
        let (cache, shared) = (tempfile::tempdir().unwrap(), shared_tools());
        for tool in [Tool::Go, Tool::Busybox] {
            shared.get(tool, &Job::default()).unwrap();
        }
        std::os::unix::fs::symlink(shared.cache().root().join("tools"), cache.path().join("tools"))
            .unwrap();
        Self { cache, builds: Arc::default() }
    }

    fn assemble(&self, mut keys: Value) -> Result<Arc<Image>> {
        keys["name"] = "a.test/app:1".into();
        let recipe: Recipe = serde_json::from_value(keys).unwrap();
        let builds = self.builds.clone();
        let job = Job::new(Default::default(), move |update| {
            *builds.lock().unwrap() +=
                u32::from(matches!(update, Update::Step(it) if it.starts_with("building")));
        });
        let options = ImageOptions::new(Tools::new(Cache::at(self.cache.path()).unwrap()));
        let options = ImageOptions { recipes: vec![recipe.clone()], pull: Pull::Never, ..options };
        Images::new(options, &job)?.resolve(&recipe.name, &job)
    }

    /// What the image's entry point prints, and how many builds there have been.
    fn run(&self, go: Value) -> (String, u32) {
        let (root, config) = root_of(&self.assemble(json!({"go": go})).unwrap());
        let program =
            root.path().join(config["Entrypoint"][0].as_str().unwrap().trim_start_matches('/'));
        let printed = Command::new(program, PATIENCE).with_stderr().run(&Job::default()).unwrap();
        (printed, *self.builds.lock().unwrap())
    }
}

/// The image's file system and its run settings.
fn root_of(image: &Image) -> (tempfile::TempDir, Value) {
    let (archive, root) = (unpack(image), tempfile::tempdir().unwrap());
    let manifest = read_json(archive.path().join("manifest.json"));
    let file = |path: &Value| archive.path().join(path.as_str().unwrap());
    for layer in manifest[0]["Layers"].as_array().unwrap() {
        let tar = Command::new("tar", PATIENCE).arg("-xf").arg(file(layer));
        tar.in_folder(root.path()).run(&Job::default()).unwrap();
    }
    (root, read_json(file(&manifest[0]["Config"]))["config"].take())
}

/// With an import to resolve, Go reads the requirements of every module that is required.
fn printing(word: &str) -> String {
    format!("package main\nimport _ \"a.test/base\"\nfunc main() {{ print({word:?}) }}")
}

#[test]
fn a_working_tree_is_rebuilt_only_when_what_it_compiles_changes() {
    let (builder, tree) = (Builder::new(), tempfile::tempdir().unwrap());
    let module =
        "module a.test/app/v2\ngo 1.21\nrequire a.test/lib v0.0.0\nreplace a.test/lib => ../lib\n";
    let go_mod = write(tree.path(), "app/go.mod", module);
    write(
        tree.path(),
        "app/main.go",
        "package main\nimport \"a.test/lib\"\nfunc main() { print(lib.Word) }",
    );
    write(tree.path(), "lib/go.mod", "module a.test/lib\ngo 1.21");
    let set_word =
        |word: &str| write(tree.path(), "lib/lib.go", &format!("package lib\nconst Word = {word}"));
    let go = json!({"folder": tree.path().join("app")});

    set_word("\"one\"");
    assert_eq!(builder.run(go.clone()), ("one".into(), 1));
    write(tree.path(), "app/notes.txt", "no part of the program");
    assert_eq!(builder.run(go.clone()), ("one".into(), 1));
    set_word("\"two\"");
    assert_eq!(builder.run(go.clone()), ("two".into(), 2));
    let (_, config) = root_of(&builder.assemble(json!({"go": go})).unwrap());
    assert_eq!(config["Entrypoint"], json!(["/usr/local/bin/app"]));

    set_word("misspelt");
    let error = builder.assemble(json!({"go": go})).unwrap_err();
    assert!(matches!(&error, Error::Variant(cause) if cause.contains("lib.go:2")), "{error}");
    assert_eq!(std::fs::read_to_string(go_mod).unwrap(), module);
    assert_eq!(std::fs::read_dir(tree.path().join("app")).unwrap().count(), 3);
}

#[test]
fn the_linker_sets_variables_as_they_are_written() {
    let (builder, tree) = (Builder::new(), tempfile::tempdir().unwrap());
    write(tree.path(), "go.mod", "module a.test/app\ngo 1.21");
    write(tree.path(), "main.go", "package main\nvar tag string\nfunc main() { print(tag) }");
    let go = |name: &str, value: &str| json!({"folder": tree.path(), "variables": {name: value}});
    for value in ["v1", "a \"b\" -s=$c"] {
        assert_eq!(builder.run(go("main.tag", value)).0, value);
    }
    for (name, value, cause) in [("tag", "v1", "main.version"), ("main.tag", "it's", "quote")] {
        let error = builder.assemble(json!({"go": go(name, value)})).unwrap_err();
        assert!(matches!(&error, Error::Usage(it) if it.contains(cause)), "{error}");
    }
}

/// Writes a module into a folder that Go can use as its proxy.
fn publish(proxy: &Path, module: &str, version: &str, directives: &str) {
    let (folder, go_mod) = (
        proxy.join(module).join("@v"),
        format!("module {module}\ngo 1.21\nrequire a.test/base v1.0.0\n{directives}"),
    );
    write(&folder, "list", version);
    write(&folder, &format!("{version}.info"), &json!({"Version": version}).to_string());
    write(&folder, &format!("{version}.mod"), &go_mod);
    let (source, name) = (tempfile::tempdir().unwrap(), format!("{module}@{version}"));
    write(source.path(), &format!("{name}/go.mod"), &go_mod);
    write(source.path(), &format!("{name}/cmd/tool/main.go"), &printing(&name));
    write(source.path(), &format!("{name}/library.go"), "package library");
    let zip = Command::new("zip", PATIENCE).args(["--recurse-paths", "--no-dir-entries"]);
    zip.arg(folder.join(format!("{version}.zip")))
        .arg(&name)
        .in_folder(source.path())
        .run(&Job::default())
        .unwrap();
}

#[test]
fn a_module_is_built_at_its_own_version_or_not_at_all() {
    let with_proxy = |folder: &Path| {
        // Nothing can be fetched once the proxy is ours.
        drop(Builder::new());
        let proxy = folder.join("proxy");
        publish(&proxy, "a.test/base", "v1.0.0", "");
        publish(&proxy, "a.test/plain", "v1.0.0", "");
        publish(&proxy, "a.test/plain", "v1.1.0", "");
        publish(&proxy, "a.test/replacing", "v1.0.0", "replace a.test/plain => ../plain");
        publish(&proxy, "a.test/demanding", "v1.0.0", "require a.test/plain v1.1.0");
        vec![
            ("GOPROXY", format!("file://{}", proxy.display())),
            ("GOSUMDB", "off".into()),
            ("GOMODCACHE", folder.join("modules").display().to_string()),
            ("GOFLAGS", "-modcacherw".into()),
        ]
    };
    if delegated("go::a_module_is_built_at_its_own_version_or_not_at_all", with_proxy) {
        return;
    }
    let builder = Builder::new();
    let go = |module: &str, require: Value| {
        json!({
            "module": module,
            "version": "v1.0.0",
            "package": "cmd/tool",
            "require": require,
        })
    };
    for _ in 0..2 {
        assert_eq!(builder.run(go("a.test/plain", json!({}))), ("a.test/plain@v1.0.0".into(), 1));
    }
    assert_eq!(builder.run(go("a.test/replacing", json!({}))).0, "a.test/replacing@v1.0.0");
    let harmless = json!({"a.test/replacing": "v1.0.0"});
    assert_eq!(builder.run(go("a.test/plain", harmless)).0, "a.test/plain@v1.0.0");

    let raised =
        builder.assemble(json!({"go": go("a.test/plain", json!({"a.test/demanding": "v1.0.0"}))}));
    assert!(
        matches!(&raised, Err(Error::Usage(it)) if it.contains("v1.1.0 in place of")),
        "{raised:?}"
    );
    for require in [json!({}), json!({"a.test/plain": "v1.0.0"})] {
        let absent = builder.assemble(json!({"go": go("a.test/absent", require)}));
        assert!(
            matches!(&absent, Err(Error::Environment(it)) if it.contains("a.test/absent")),
            "{absent:?}"
        );
    }
}

#[test]
fn busybox_brings_a_shell_and_its_commands() {
    let (root, config) = root_of(&Builder::new().assemble(json!({"busybox": true})).unwrap());
    assert_eq!(config["Cmd"], json!(["sh"]));
    let shell = Command::new(root.path().join("bin/sh"), PATIENCE).in_folder(root.path());
    let printed =
        shell.args(["-c", "bin/ls -d tmp && bin/head -c 6 etc/passwd"]).run(&Job::default());
    assert_eq!(printed.unwrap(), "tmp\nroot:x");
}
