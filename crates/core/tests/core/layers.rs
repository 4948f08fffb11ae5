//! No layer of the crate uses one that is built on it.

use std::path::Path;

/// From the bottom up.
const LAYERS: [&str; 4] = ["facts", "rules", "decide", "engine"];

fn code_in(folder: &Path) -> Vec<(String, String)> {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| {
        let text = std::fs::read_to_string(path).unwrap();
        text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
    };
    files
        .flat_map(|path| if path.is_dir() { code_in(&path) } else { vec![(path.display().to_string(), read(&path))] })
        .collect()
}

#[test]
fn each_layer_uses_only_those_below_it() {
    for (height, layer) in LAYERS.iter().enumerate() {
        for (file, code) in code_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer)) {
            for above in &LAYERS[height + 1..] {
                assert!(!code.contains(&format!("{above}::")), "{file} uses {above}");
            }
        }
    }
}
