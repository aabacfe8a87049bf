//! Reads the image from a repository's `devcontainer.json`.

use ropewalk_topology::ImageReference;
use serde_json::Value;

use crate::files::ProjectFiles;

/// Returns the image that the development container starts from. Adds to `notes` what the file
/// asks for and Ropewalk cannot do.
pub(crate) fn find_image(files: &ProjectFiles, notes: &mut Vec<String>) -> Option<ImageReference> {
    let root = files.directory("");
    let usual_paths = [".devcontainer/devcontainer.json", ".devcontainer.json"];
    let (path, text) = usual_paths
        .into_iter()
        .find_map(|path| Some((path, root.text(path)?)))
        .or_else(|| {
            root.descendants()
                .find(|(path, _)| path.ends_with("/devcontainer.json"))
        })?;
    let Ok(config) = jsonc_parser::parse_to_serde_value::<Value>(text, &Default::default()) else {
        notes.push(format!("{path} is not valid JSON, so it was not used."));
        return None;
    };
    let Some(name) = config["image"].as_str() else {
        notes.push(format!(
            "{path} names no image, and Ropewalk does not build one from a Dockerfile or a Compose \
             file. Build and push it, and name it in `worktree.image`."
        ));
        return None;
    };
    let Ok(image) = name.parse() else {
        notes.push(format!(
            "The image in {path} is not a plain name, so it was not used."
        ));
        return None;
    };
    if config["features"]
        .as_object()
        .is_some_and(|features| !features.is_empty())
    {
        notes.push(format!(
            "The features in {path} are not added to its image."
        ));
    }
    Some(image)
}

#[cfg(test)]
mod tests {
    use crate::fixture::scan;

    fn image_and_notes(config: &str) -> (Option<String>, String) {
        let scan = scan(&[(".devcontainer/devcontainer.json", config)], &[]);
        (scan.image.map(String::from), scan.notes.concat())
    }

    #[test]
    fn the_image_is_read_from_json_with_comments_and_trailing_commas() {
        let config = "// \"image\": \"old\"\n{ /* a */ \"image\": \"example.com/dev:3\", }";
        let expected = (Some("example.com/dev:3".to_owned()), String::new());
        assert_eq!(image_and_notes(config), expected);
    }

    #[test]
    fn a_file_without_a_usable_image_gets_a_note() {
        for (config, note) in [
            (
                r#"{"build": {"dockerfile": "Dockerfile"}}"#,
                "names no image",
            ),
            (r#"{"image": "${localEnv:IMAGE}"}"#, "not a plain name"),
            (r#"{"image": "#, "not valid JSON"),
            (&"[".repeat(100_000), "not valid JSON"),
        ] {
            let (image, notes) = image_and_notes(config);
            assert_eq!(image, None);
            assert!(notes.contains(note), "{notes}");
        }
    }
}
