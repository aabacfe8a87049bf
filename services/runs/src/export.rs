//! Collects a run's patches and evidence as plain files, and packs them for the HTTP API.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use ropewalk_actors::Error;
use ropewalk_render::{json_document, json_line};
use ropewalk_store::Store;
use ropewalk_topology::{Event, Run, Verdict};

use crate::stored_run::StoredRun;

/// The relative path and the content of each exported file.
pub type ExportedFiles = Vec<(PathBuf, Vec<u8>)>;

/// Names the directory for a run's patches. Unverified patches get a different name, so that nobody
/// applies them out of habit.
pub fn patch_dir(run: &Run) -> &'static str {
    if run.verdict() == Some(Verdict::Verified) {
        "patches"
    } else {
        "partial"
    }
}

pub(crate) async fn collect(store: &Store, stored: &StoredRun) -> Result<ExportedFiles, Error> {
    let StoredRun { run, records, .. } = stored;
    let log: String = records.iter().map(json_line).collect();
    let mut files = vec![
        (
            "report.json".into(),
            json_document(&run.report()).into_bytes(),
        ),
        ("plan.json".into(), json_document(run.plan()).into_bytes()),
        ("log.jsonl".into(), log.into_bytes()),
    ];
    if let Some(merged) = run.merged() {
        let repository = stored.repository_for_reading()?;
        for (name, patch) in repository.patch_series(&run.base().commit, &merged.result.commit)? {
            files.push((Path::new(patch_dir(run)).join(name), patch));
        }
    }
    let all_evidence = records.iter().filter_map(|record| match &record.event {
        Event::CheckFinished(evidence) if !evidence.is_advisory => Some(evidence),
        _ => None,
    });
    for (number, evidence) in (1..).zip(all_evidence) {
        let name = format!(
            "checks/{number:04}-{}-{:.12}.log",
            evidence.check, evidence.input_hash
        );
        files.push((name.into(), store.artifact(evidence.output).await?));
    }
    Ok(files)
}

/// Packs the files into a tar archive.
pub fn to_tar(files: &ExportedFiles) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, content.as_slice())?;
    }
    archive.into_inner()
}

/// Reads an archive that [`to_tar`] made. It refuses any path that could lead out of the directory
/// that the files are written to.
pub(crate) fn from_tar(archive: &[u8]) -> io::Result<ExportedFiles> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if !path
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(io::Error::other("a path leaves the folder"));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        files.push((path, content));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_gives_back_the_files_that_were_packed() {
        let files = vec![("checks/0001-unit.log".into(), b"passed\n".to_vec())];
        assert_eq!(from_tar(&to_tar(&files).unwrap()).unwrap(), files);
    }

    #[test]
    fn an_archive_with_a_path_outside_its_directory_is_refused() {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..4].copy_from_slice(b"../x");
        header.set_size(0);
        header.set_cksum();
        let mut archive = tar::Builder::new(Vec::new());
        archive.append(&header, io::empty()).unwrap();
        assert!(from_tar(&archive.into_inner().unwrap()).is_err());
    }
}
