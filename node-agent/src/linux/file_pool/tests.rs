use keelstone_model::{Content, FsKind, PoolClass};

use super::*;

fn pool(size: Bytes) -> (tempfile::TempDir, FilePool) {
    let state = tempfile::tempdir().unwrap();
    let option = FilePoolOption { path: state.path().join("pool"), size, class: PoolClass::File };
    let pool = FilePool::new(option, state.path());
    pool.survey().unwrap();
    (state, pool)
}

fn label() -> VolumeLabel {
    files::decode(include_bytes!("../../../fixtures/format-1/label.json")).unwrap()
}

#[test]
fn a_format_1_label_opens_whole() {
    let label = label();
    assert_eq!((label.name.as_str(), label.claim.as_str()), ("pvc-1", "shop/data"));
    assert_eq!((label.size, label.content), (Bytes::mib(4), Content::Formatted(FsKind::Xfs)));
}

#[test]
fn an_image_is_preallocated_and_never_replaced() {
    let (_state, ref pool) = pool(Bytes::mib(64));
    pool.create(&label()).unwrap();
    assert!(fs::metadata(pool.image(&label())).unwrap().blocks() * 512 >= label().size.0);
    assert!(pool.create(&VolumeLabel { copy: Uuid::max(), ..label() }).is_err());
    assert_eq!(pool.find(label().id).unwrap(), Image::Present(label()));
}

#[test]
fn an_unmounted_pool_is_not_an_empty_one() {
    let (state, ref pool) = pool(Bytes::mib(64));
    assert_eq!(pool.find(label().id).unwrap(), Image::Absent);
    fs::rename(&pool.option.path, state.path().join("elsewhere")).unwrap();
    fs::create_dir(&pool.option.path).unwrap();
    assert!(matches!(pool.find(label().id).unwrap(), Image::PoolAway(_)));
    assert!(pool.survey().is_err());
    fs::write(&pool.marker, include_bytes!("../../../fixtures/format-1/keelstone-pool.json")).unwrap();
    assert!(matches!(pool.find(label().id).unwrap(), Image::PoolAway(_)), "another pool passed for it");
    fs::remove_file(&pool.reminder).unwrap();
    pool.survey().unwrap();
    assert_eq!(pool.find(label().id).unwrap(), Image::Absent);
}

#[test]
fn an_image_without_its_label_is_not_absent() {
    let (_state, ref pool) = pool(Bytes::mib(64));
    pool.create(&label()).unwrap();
    fs::remove_file(pool.folder(label().id).join(LABEL)).unwrap();
    assert!(matches!(pool.find(label().id).unwrap(), Image::Damaged(_)));
}

#[test]
fn the_pool_never_promises_more_than_its_filesystem_has() {
    let (_state, pool) = pool(Bytes(u64::MAX));
    let filesystem = statvfs(&pool.option.path).unwrap();
    assert!(pool.survey().unwrap().total.0 <= filesystem.f_blocks * filesystem.f_frsize / 100 * 86);
}

#[test]
fn only_drafts_are_swept() {
    let (_state, ref pool) = pool(Bytes::mib(64));
    pool.create(&label()).unwrap();
    let (draft, other) = (pool.draft(Uuid::max()), pool.option.path.join("notes.new"));
    [&draft, &other].into_iter().for_each(|path| fs::create_dir(path).unwrap());
    pool.remove_drafts().unwrap();
    assert_eq!([draft.exists(), other.exists(), pool.image(&label()).exists()], [false, true, true]);
}
