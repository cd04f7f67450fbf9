//! Saving and loading structures.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use primula::ErrorKind;
use primula::prelude::*;
use primula::safetensors::{load, load_renamed, names, save, types};
use tempfile::TempDir;

use crate::support::{assert_fails, wave};

#[derive(Clone, Debug, PartialEq, Tree)]
struct Model<T> {
    layers: Vec<(T, Option<T>)>,
    named: BTreeMap<String, T>,
    #[tree(setting)]
    heads: usize,
}

fn model() -> Model<Tensor> {
    let named = BTreeMap::from([("a.b \"c\"".into(), Tensor::scalar(true))]);
    Model {
        layers: vec![
            (Tensor::from([[1.5_f32], [-2.0]]), None),
            (Tensor::scalar(7), Some(Tensor::scalar(8_u32))),
        ],
        named,
        heads: 4,
    }
}

fn new_path() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    (folder, path)
}

/// A file that is written by the format's specification.
fn file(header: &str, data: &[u8]) -> (TempDir, PathBuf) {
    let (folder, path) = new_path();
    fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()).unwrap();
    (folder, path)
}

/// Users' files have these names, so they must never change.
#[test]
fn a_stored_model_opens() -> Result<()> {
    let header = r#"{"layers.0.0": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
        "layers.1.0": {"dtype": "I32", "shape": [], "data_offsets": [8, 12]},
        "layers.1.1": {"dtype": "U32", "shape": [], "data_offsets": [12, 16]},
        "named.a.b \"c\"": {"dtype": "BOOL", "shape": [], "data_offsets": [16, 17]}}"#;
    let (_folder, path) = file(header, &[0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0, 7, 0, 0, 0, 8, 0, 0, 0, 2]);
    assert_eq!(load(&path, model().map_leaves(Tensor::ty))?, model());
    assert_eq!(Vec::from_iter(load(&path, types(&path)?)?.into_keys()), names(model()));
    Ok(())
}

#[test]
fn every_type_and_shape_comes_back() -> Result<()> {
    let dtypes = DType::ALL.iter().filter(|&&dtype| dtype != DType::C64);
    let tensors = Vec::from_iter(
        dtypes.map(|&dtype| [&[][..], &[3, 0], &[3, 5]].map(|shape| wave(&Type::new(dtype, shape)))),
    );
    let (_folder, path) = new_path();
    save(&path, &tensors)?;
    assert_eq!(load(&path, &tensors)?, tensors);
    Ok(())
}

#[test]
fn half_precision_loads_as_single() -> Result<()> {
    let header = r#"{"0": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}, "1": {"dtype": "BF16", "shape": [], "data_offsets": [4, 6]}}"#;
    let (_folder, path) = file(header, &[0x00, 0xbe, 0x01, 0x00, 0x49, 0x40]);
    assert_eq!(
        load(path, (Type::f32([2]), Type::f32([])))?,
        ([-1.5, 2_f32.powi(-24)].into(), Tensor::scalar(3.140_625_f32))
    );
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_is_an_error() -> Result<()> {
    let (_folder, path) = new_path();
    assert_eq!(load(&path, model()).unwrap_err().kind(), ErrorKind::File);
    save(&path, model())?;
    let changed = |change: fn(&mut Model<Tensor>)| {
        let mut other = model();
        change(&mut other);
        other
    };
    assert_fails(
        load(&path, changed(|model| model.layers[0].1 = Some(1.0.into()))),
        &["model.safetensors", "the file lacks `layers.0.1`"],
    );
    assert_fails(
        load(&path, changed(|model| model.layers[1].1 = None)),
        &["the structure has no leaf for `layers.1.1`"],
    );
    assert_fails(
        load(&path, changed(|model| model.layers[1].0 = [7].into())),
        &["`layers.1.0` is i32[] in the file, but i32[1] in the structure"],
    );
    assert_eq!(
        load_renamed(&path, model().layers, |name| name.strip_prefix("layers.").map(String::from))?,
        model().layers
    );
    assert_fails(load_renamed(&path, model(), |_| Some("one".into())), &["renamed to the same leaf"]);

    let whole = fs::read(&path).unwrap();
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        assert_fails(load(&path, model()), &["truncated"]);
    }
    let (_folder, bytes) = file(r#"{"mask": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}"#, &[1]);
    assert_fails(types(bytes), &["`mask` holds U8"]);
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file() -> Result<()> {
    let (folder, path) = new_path();
    save(&path, model())?;
    assert_fails(
        save(&path, (model(), Tensor::scalar(Complex::new(1.0, 2.0)))),
        &["`1` is c64[]", "no such element type"],
    );
    let twice = BTreeMap::from([
        ("a", BTreeMap::from([("b.c", Tensor::scalar(1))])),
        ("a.b", BTreeMap::from([("c", Tensor::scalar(2))])),
    ]);
    assert_fails(save(&path, twice), &["two leaves have the name `a.b.c`"]);
    fs::create_dir(folder.path().join("folder")).unwrap();
    assert_fails(save(folder.path().join("folder"), model()), &["cannot save", "folder"]);
    assert_eq!((load(&path, model())?, fs::read_dir(folder.path()).unwrap().count()), (model(), 2));
    Ok(())
}

#[test]
#[cfg(unix)]
fn saving_again_keeps_a_link_and_the_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, path) = new_path();
    let link = folder.path().join("latest");
    save(&path, Tensor::scalar(1))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640))
        .and_then(|()| symlink(&path, &link))
        .unwrap();
    save(&link, model())?;
    assert_eq!(
        (load(&path, model())?, fs::metadata(&path).unwrap().permissions().mode() & 0o777),
        (model(), 0o640)
    );
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_link_may_name_a_file_that_does_not_exist_yet() -> Result<()> {
    let (folder, path) = new_path();
    let (link, circle) = (folder.path().join("latest"), folder.path().join("circle"));
    std::os::unix::fs::symlink(path.file_name().unwrap(), &link).unwrap();
    std::os::unix::fs::symlink(&circle, &circle).unwrap();
    save(&link, model())?;
    assert_eq!(load(&path, model())?, model());
    assert_fails(save(&circle, model()), &["cannot save"]);
    Ok(())
}

#[test]
fn a_key_of_any_kind_of_text_is_stored_without_quotes() -> Result<()> {
    let (_folder, path) = new_path();
    save(&path, BTreeMap::from([(std::sync::Arc::<str>::from("weight"), Tensor::scalar(1))]))?;
    assert_eq!(load(&path, BTreeMap::from([("weight", Type::i32([]))]))?["weight"], 1.into());
    Ok(())
}
