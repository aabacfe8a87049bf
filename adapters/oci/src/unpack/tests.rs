//! Unpacks hand-made layers, both ordinary and malformed ones, into temporary directories.

use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tar::{Builder, Header};
use tempfile::TempDir;

use super::*;

/// An entry's type, its name, and its content or its link's target.
type TestEntry<'a> = (EntryType, &'a str, &'a str);

const FILE: EntryType = EntryType::Regular;
const DIR: EntryType = EntryType::Directory;
const SYMLINK: EntryType = EntryType::Symlink;
const HARD_LINK: EntryType = EntryType::Link;

/// Writes the names into the header directly, because the library refuses to write a bad one.
fn header((kind, name, text): TestEntry, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    if kind != FILE {
        header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
    }
    header.set_entry_type(kind);
    header.set_mode(0o6555);
    header.set_mtime(1000);
    header.set_size(size);
    header.set_cksum();
    header
}

fn layer(entries: &[TestEntry]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for &entry in entries {
        let content = if entry.0 == FILE { entry.2 } else { "" };
        builder
            .append(&header(entry, content.len() as u64), content.as_bytes())
            .unwrap();
    }
    builder.into_inner().unwrap()
}

/// An empty `root`, and beside it a directory `outside` with one file that must never change.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fs::create_dir(fixture.path("root")).unwrap();
        fs::create_dir(fixture.path("outside")).unwrap();
        fs::write(fixture.path("outside/a"), "private").unwrap();
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn unpack(&self, layers: &[Vec<u8>]) -> Result<(), ImageError> {
        let root = self.path("root");
        let stop = CancellationToken::new();
        let mut unpacker = Unpacker::new(&root, 1 << 20, &stop);
        layers
            .iter()
            .try_for_each(|layer| unpacker.apply_layer(layer.as_slice()))
    }

    fn names_in(&self, dir: &str) -> Vec<String> {
        let name = |path: PathBuf| path.file_name().unwrap().to_string_lossy().into_owned();
        let mut names: Vec<String> = children(&self.path(dir)).map(name).collect();
        names.sort();
        names
    }

    #[track_caller]
    fn assert_outside_is_untouched(&self) {
        assert_eq!(self.names_in(""), ["outside", "root"]);
        assert_eq!(self.names_in("outside"), ["a"]);
        assert_eq!(
            fs::read_to_string(self.path("outside/a")).unwrap(),
            "private"
        );
        assert_eq!(self.path("outside/a").metadata().unwrap().nlink(), 1);
    }
}

#[test]
fn a_whiteout_deletes_only_what_the_layers_below_have() {
    let fixture = Fixture::new();
    let lower = [
        (FILE, "a/gone", ""),
        (FILE, "a/kept", ""),
        (FILE, "b/old", ""),
        (FILE, "b/c/old", ""),
    ];
    let upper = [
        (FILE, "a/.wh.gone", ""),
        (FILE, "b/c/early", ""),
        (FILE, "b/.wh..wh..opq", ""),
        (FILE, "b/late", ""),
        (FILE, "b/.wh.late", ""),
    ];
    fixture.unpack(&[layer(&lower), layer(&upper)]).unwrap();
    assert_eq!(fixture.names_in("root/a"), ["kept"]);
    assert_eq!(fixture.names_in("root/b"), ["c", "late"]);
    assert_eq!(fixture.names_in("root/b/c"), ["early"]);
}

#[test]
fn a_later_layer_replaces_an_entry_of_any_type_and_writes_through_symlinks() {
    let fixture = Fixture::new();
    let lower = [
        (FILE, "./dir/a", ""),
        (FILE, "file", "old"),
        (HARD_LINK, "link", "file"),
        (SYMLINK, "lib", "/usr/lib"),
    ];
    let upper = [
        (FILE, "dir", "new"),
        (DIR, "file", ""),
        (FILE, "/lib/a", "library"),
    ];
    fixture.unpack(&[layer(&lower), layer(&upper)]).unwrap();
    let read = |name| fs::read_to_string(fixture.path(name)).unwrap();
    assert_eq!(
        ["root/dir", "root/link", "root/usr/lib/a"].map(read),
        ["new", "old", "library"]
    );
    assert!(fixture.path("root/file").is_dir());
}

#[test]
fn devices_and_special_permissions_are_left_out() {
    let fixture = Fixture::new();
    let entries = [
        (EntryType::Char, "null", ""),
        (HARD_LINK, "also-null", "null"),
        (EntryType::Block, "disk", ""),
        (EntryType::Fifo, "pipe", ""),
        (FILE, "su", ""),
    ];
    fixture.unpack(&[layer(&entries)]).unwrap();
    assert_eq!(fixture.names_in("root"), ["su"]);
    let program = fixture.path("root/su").metadata().unwrap();
    assert_eq!((program.mode() & 0o7777, program.mtime()), (0o755, 1000));
}

#[test]
fn a_path_with_two_dots_is_refused() {
    for entry in [
        (FILE, "../outside/a", "x"),
        (HARD_LINK, "b", "../outside/a"),
        (FILE, ".wh...", ""),
    ] {
        let fixture = Fixture::new();
        let error = fixture.unpack(&[layer(&[entry])]).unwrap_err();
        assert!(error.to_string().contains("outside the image"), "{error}");
        fixture.assert_outside_is_untouched();
    }
}

#[test]
fn a_huge_file_or_header_is_refused_before_it_is_read() {
    let fixture = Fixture::new();
    let huge_file = header((FILE, "a", ""), 1 << 50).as_bytes().to_vec();
    assert!(matches!(
        fixture.unpack(&[huge_file]),
        Err(ImageError::TooLarge { .. })
    ));
    let many_files = layer(&[(FILE, "a", ""); 300]);
    assert!(matches!(
        fixture.unpack(&[many_files]),
        Err(ImageError::TooLarge { .. })
    ));

    let huge_name = header((EntryType::GNULongName, "././@LongLink", ""), 1 << 50);
    let endless = huge_name.as_bytes().chain(io::repeat(b'a'));
    let root = fixture.path("root");
    let stop = CancellationToken::new();
    let error = Unpacker::new(&root, u64::MAX, &stop)
        .apply_layer(endless)
        .unwrap_err();
    assert!(error.to_string().contains("larger than 1 MiB"), "{error}");
}

#[test]
fn a_layer_that_ends_inside_a_file_is_refused() {
    let whole = layer(&[(FILE, "a", "some content")]);
    assert!(Fixture::new().unpack(&[whole[..516].to_vec()]).is_err());
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// `OUTSIDE` stands for the absolute path of that directory.
    #[test]
    fn no_combination_of_links_reaches_a_file_outside(
        entries in prop::collection::vec((
            prop::sample::select(vec![FILE, DIR, SYMLINK, SYMLINK, HARD_LINK]),
            "([abc]/){0,2}(a|b|c|\\.wh\\.a|\\.wh\\.\\.wh\\.\\.opq)",
            "OUTSIDE(/a)?|(x/\\.\\./)?(\\.\\./){1,2}outside(/a)?|\\.\\.|[abc](/a)?",
        ), 1..12),
    ) {
        let fixture = Fixture::new();
        let outside = fixture.path("outside");
        for (kind, name, target) in &entries {
            let target = target.replace("OUTSIDE", outside.to_str().unwrap());
            let _may_be_refused = fixture.unpack(&[layer(&[(*kind, name, &target)])]);
        }
        fixture.assert_outside_is_untouched();
    }
}
