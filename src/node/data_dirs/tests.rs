use super::*;
use crate::node::data_dir::{IDENTITY, IDENTITY_DRAFT, METADATA};
use crate::quorum::{id_text, new_id};

const NODE: BrokerId = BrokerId(1);

/// As a controller does.
fn open(path: &Path) -> Result<DataDirs> {
    let dirs = DataDirs::open(&[path.to_owned()], NODE)?;
    dirs.metadata_path().map(|_| dirs)
}

fn finish_start(dirs: &mut DataDirs) -> String {
    fs::write(dirs.metadata_path().unwrap(), "topics").unwrap();
    dirs.mark_initialised(true).unwrap();
    let cluster_id = dirs.cluster_id().unwrap_or_else(|| id_text(new_id()));
    dirs.set_cluster_id(&cluster_id).unwrap();
    cluster_id
}

fn initialise(path: &Path) -> String {
    finish_start(&mut open(path).unwrap())
}

fn refusal(path: &Path) -> String {
    format!("{:#}", open(path).err().unwrap())
}

#[test]
fn a_directory_keeps_its_cluster_id_and_its_metadata() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("made/on/demand");
    let cluster_id = initialise(&path);
    let dir = open(&path).unwrap();
    assert_eq!(dir.cluster_id(), Some(cluster_id));
    assert_eq!(fs::read(dir.metadata_path().unwrap()).unwrap(), b"topics");
}

#[test]
fn a_start_as_only_a_broker_leaves_a_voters_metadata_and_identity_alone() {
    let root = tempfile::tempdir().unwrap();
    initialise(root.path());
    let id = open(root.path()).unwrap().main_id();
    DataDirs::open(&[root.path().to_owned()], NODE).unwrap().mark_initialised(false).unwrap();
    let dirs = open(root.path()).unwrap();
    assert_eq!((dirs.main_id(), fs::read(dirs.metadata_path().unwrap()).unwrap()), (id, b"topics".to_vec()));
}

#[test]
fn an_older_format_is_refused() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join(IDENTITY), "{\"format_version\": 1}").unwrap();
    assert!(refusal(root.path()).contains("older corelog"));
}

#[test]
fn a_crash_during_the_first_start_leaves_a_usable_directory() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("lost+found")).unwrap();
    fs::write(root.path().join(IDENTITY_DRAFT), "{\"format_ver").unwrap();
    let metadata_path = open(root.path()).unwrap().metadata_path().unwrap();
    fs::write(&metadata_path, "half a header").unwrap();
    open(root.path()).unwrap();
    assert!(!metadata_path.exists());
}

#[test]
fn a_lost_or_damaged_file_is_not_taken_for_a_first_start() {
    for (file, content, cause) in [
        (METADATA, None, "missing or empty"),
        (METADATA, Some(""), "missing or empty"),
        (IDENTITY, None, "no identity.json"),
        (IDENTITY, Some(""), "damaged"),
        (IDENTITY, Some("{\"format_version\": 2}"), "damaged"),
    ] {
        let root = tempfile::tempdir().unwrap();
        initialise(root.path());
        let path = root.path().join(file);
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        let message = refusal(root.path());
        assert!(message.contains(cause) && message.contains("backup"), "{message}");
    }
}

/// A broker's starts on directories below one parent.
struct Disks(tempfile::TempDir);

impl Disks {
    fn with(names: &str) -> Disks {
        let disks = Disks(tempfile::tempdir().unwrap());
        disks.start(names);
        disks
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, names: &str) -> Result<DataDirs> {
        DataDirs::open(&names.split(',').map(|name| self.path(name)).collect::<Vec<_>>(), NODE)
    }

    fn start(&self, names: &str) -> DataDirs {
        let mut dirs = self.open(names).unwrap();
        finish_start(&mut dirs);
        dirs
    }

    #[track_caller]
    fn refuses(&self, names: &str, cause: &str) -> String {
        let message = format!("{:#}", self.open(names).err().expect("a refusal"));
        assert!(message.contains(cause), "{message}");
        message
    }
}

#[test]
fn directories_may_be_added_reordered_and_renamed() {
    let disks = Disks::with("a");
    let cluster_id = disks.start("b,a").cluster_id();
    fs::rename(disks.path("a"), disks.path("x")).unwrap();
    fs::rename(disks.path("b"), disks.path("y")).unwrap();
    let dirs = disks.start("c,y,x");
    assert_eq!(dirs.cluster_id(), cluster_id);
    assert!(dirs.metadata_path().unwrap().ends_with("x/metadata.redb"));
    drop(dirs);
    disks.refuses("x,c", "/y\" is missing");
    disks.refuses("y,c", "/x\", which lists the topics");
}

#[test]
fn a_directory_that_is_dropped_missing_or_emptied_refuses_the_start_and_nothing_is_made() {
    for (lost, other) in [("a", "b"), ("b", "a")] {
        let disks = Disks::with("a,b");
        disks.refuses(other, "missing, emptied or not in log.dirs");
        fs::remove_dir(disks.path(lost).join("partitions")).unwrap();
        disks.refuses("a,b", "holds the records, is missing");
        fs::remove_dir_all(disks.path(lost)).unwrap();
        disks.refuses("a,b", "missing, emptied or not in log.dirs");
        assert!(!disks.path(lost).exists());
        fs::create_dir(disks.path(lost)).unwrap();
        disks.refuses("a,b", "missing, emptied or not in log.dirs");
        assert_eq!(fs::read_dir(disks.path(lost)).unwrap().count(), 0);
    }
}

#[test]
fn removing_the_file_that_a_refusal_names_gives_a_directory_up() {
    let disks = Disks::with("a,b");
    let message = disks.refuses("a", "remove the file");
    fs::remove_file(message.rsplit('"').nth(1).unwrap()).unwrap();
    assert_eq!(disks.start("a").roots().len(), 1);
}

#[test]
fn giving_up_lost_records_changes_what_the_broker_registers() {
    let disks = Disks::with("a");
    let before = disks.start("a").ids();
    assert_eq!(disks.start("a").ids(), before);
    fs::remove_dir(disks.path("a/partitions")).unwrap();
    fs::remove_file(disks.refuses("a", "remove the file").rsplit('"').nth(1).unwrap()).unwrap();
    let after = disks.start("a").ids();
    assert!(after[0] == before[0] && after[1] != before[1] && disks.path("a/partitions").is_dir());
}

#[test]
fn a_crash_while_a_directory_is_added_leaves_it_optional() {
    let disks = Disks::with("a");
    drop(disks.open("a,b").unwrap());
    disks.start("a");
    disks.start("a,b");
    disks.refuses("a", "missing");
}

#[test]
fn one_directory_twice_a_copy_and_another_clusters_are_refused() {
    let disks = Disks::with("a,b");
    disks.start("other");
    std::os::unix::fs::symlink(disks.path("a"), disks.path("link")).unwrap();
    fs::create_dir_all(disks.path("copy/partitions")).unwrap();
    fs::copy(disks.path("b").join(IDENTITY), disks.path("copy").join(IDENTITY)).unwrap();
    for names in ["a,b,a/", "a,b,link", "a,b,b/../a", "a,b,new,./new"] {
        disks.refuses(names, "twice");
    }
    disks.refuses("a,b,link/inner", "inside the other");
    disks.refuses("a,b,copy", "copies of one");
    disks.refuses("a,b,other", "different clusters");
}

#[test]
fn every_directory_is_locked() {
    let disks = Disks::with("a,b");
    let _running = disks.start("a,b");
    disks.refuses("b", "is locked");
}
