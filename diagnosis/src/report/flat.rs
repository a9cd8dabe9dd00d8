//! Restores the indentation of a class or a claim, from where each of its fields can stand.

/// The fields under each field that has any. `*` takes any key that no outer field is waiting for.
fn children(parent: &str) -> &'static str {
    match parent {
        "" => {
            "apiVersion kind metadata spec status provisioner parameters reclaimPolicy \
             volumeBindingMode allowVolumeExpansion mountOptions allowedTopologies driver \
             deletionPolicy"
        }
        "metadata" => {
            "name generateName namespace labels annotations finalizers uid resourceVersion \
             creationTimestamp selfLink generation"
        }
        "spec" => {
            "accessModes resources storageClassName volumeMode volumeName selector dataSource \
             dataSourceRef volumeAttributesClassName"
        }
        "resources" => "requests limits",
        "requests" | "limits" | "capacity" => "storage",
        "dataSource" => "apiGroup kind name",
        "dataSourceRef" => "apiGroup kind name namespace",
        "selector" => "matchLabels",
        "status" => "phase accessModes capacity",
        "labels" | "annotations" | "parameters" | "matchLabels" => "*",
        _ => "",
    }
}

fn holds(parent: &str, key: &str) -> bool {
    children(parent).split(' ').any(|child| child == key)
}

pub(super) fn is_top_level(key: &str) -> bool {
    holds("", key)
}

/// The lines as indented YAML, or why one of them has no certain place.
pub(super) fn indent(lines: &[&str]) -> Result<String, String> {
    // Each open field, with the keys that it has so far.
    let mut open: Vec<(&str, Vec<&str>)> = vec![("", Vec::new())];
    let mut text = String::new();
    for line in lines.iter().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let lost =
            |what: &str| format!("its indentation is lost, and `{what}` has no certain place");
        if line.starts_with("- ") {
            let parent = open.last().map_or("", |(parent, _)| parent);
            if !["accessModes", "mountOptions", "finalizers"].contains(&parent) {
                return Err(lost(line));
            }
            text += &format!("{}{line}\n", "  ".repeat(open.len() - 1));
            continue;
        }
        let (key, value) = line.split_once(':').ok_or_else(|| lost(line))?;
        let place = |wanted| {
            open.iter().rposition(|(parent, keys)| holds(parent, wanted) && !keys.contains(&key))
        };
        let depth = place(key).or_else(|| place("*")).ok_or_else(|| lost(key))?;
        open.truncate(depth + 1);
        open[depth].1.push(key);
        text += &format!("{}{line}\n", "  ".repeat(depth));
        if value.trim().is_empty() {
            open.push((key, Vec::new()));
        }
    }
    Ok(text)
}
