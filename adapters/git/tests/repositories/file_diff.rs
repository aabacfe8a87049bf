//! Tests the comparison of two commits that people read.

use crate::fixture::{Project, hermetic};

const BASE: &str = r"seq 100 > moved; seq 200 300 > edited; echo bye > gone; echo run > script
    printf 'a\0b' > image; echo 1 > made.gen; echo '*.gen linguist-generated' > .gitattributes";
const CHANGE: &str = r"mv moved 'new name'; echo 101 >> 'new name'; sed -i s/250/x/ edited; rm gone
    chmod +x script; printf 'a\0bc' > image; echo 2 > made.gen; seq 1000 9000 > large
    echo 'edited -diff' >> .gitattributes; git add -A; git commit -qm change";

#[test]
fn every_file_is_listed_with_the_counts_and_renames_that_git_finds() {
    hermetic(|| {
        let before = Project::new(BASE);
        let after = before.after(CHANGE);
        let files = after.repository.file_diffs(&before.base, &after.base);
        let files = files.unwrap();

        let mut listed = Vec::new();
        for file in &files {
            let counts = if file.is_binary {
                "-\t-".to_owned()
            } else {
                format!("{}\t{}", file.added, file.removed)
            };
            let old_path = file.renamed_from.as_ref().map(|old| format!("{old} => "));
            let old_path = old_path.unwrap_or_default();
            listed.push(format!("{counts}\t{old_path}{}", file.path));
        }
        let by_git =
            after.sh("git checkout -q HEAD~ .gitattributes; git diff --numstat HEAD~ HEAD");
        assert_eq!(listed.join("\n"), by_git.trim());

        // The change's own attributes do not count.
        let generated = files.iter().filter(|file| file.is_generated);
        let generated: Vec<_> = generated.map(|file| file.path.to_string()).collect();
        assert_eq!(generated, ["made.gen"]);
    });
}

#[test]
fn a_readable_diff_leaves_out_binary_content_and_the_largest_file_but_no_name() {
    hermetic(|| {
        let before = Project::new(BASE);
        let after = before.after(CHANGE);
        let diff = after
            .repository
            .readable_diff(&before.base, &after.base, 2000);
        let diff = diff.unwrap();
        for expected in [
            "rename from moved\nrename to new name\n@@ -98,3 +98,4 @@",
            "-250\n+x\n",
            "old mode 100644\nnew mode 100755\n",
            "Binary files a/image and b/image differ\ndiff --git a/large b/large\n",
            "too large to show here. Lines added: 8001. Lines removed: 0.",
            "deleted file mode 100644\n@@ -1 +0,0 @@\n-bye\n",
        ] {
            assert!(diff.contains(expected), "{expected:?} is not in {diff}");
        }
    });
}
