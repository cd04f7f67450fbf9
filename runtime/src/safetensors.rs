//! Saves and loads any structure of tensors in the safetensors format, which PyTorch, JAX and Hugging Face use too.
//!
//! Each tensor is stored under the [name](names) of its leaf.
//!
//! ```
//! use primula::prelude::*;
//! use primula::safetensors;
//!
//! #[derive(Clone, Debug, PartialEq, Tree)]
//! struct Layer<T> {
//!     weight: T,
//!     bias: T,
//! }
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("model.safetensors");
//! let model = vec![Layer { weight: Tensor::from([[1.0, 2.0]]), bias: Tensor::from([0.5]) }];
//! safetensors::save(&path, &model)?;
//! assert_eq!(safetensors::names(&model), ["0.weight", "0.bias"]);
//! assert_eq!(safetensors::load(&path, &model)?, model);
//! # Ok::<(), primula::Error>(())
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use half::{bf16, f16};
use itertools::Itertools;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::closures::Typed;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, refilled};

const _: () = assert!(cfg!(target_endian = "little"), "the format's bytes are used as they are");

/// Each element type that the format has. Its `C64` has 64 bits in all.
const STORED: [(DType, Dtype); 7] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U32, Dtype::U32),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C32, Dtype::C64),
];

/// The name of each leaf in a file. As in PyTorch, dots join the fields, indices and keys that lead to it: `layers.0.bias`.
pub fn names<L>(structure: impl Structure<L>) -> Vec<String> {
    Outline::of(&structure).dotted_names()
}

/// Writes a structure to a file. It replaces an old file only once the new one is whole on the disk.
///
/// It is an error if two leaves have one name, or if a leaf is `c64`, which the format lacks. Settings are not stored.
pub fn save(path: impl AsRef<Path>, tensors: impl Structure<Tensor>) -> Result<()> {
    let (path, leaves) = (path.as_ref(), tensors.leaves());
    let saved = distinct_names(&tensors).and_then(|names| {
        let views = names.into_iter().zip(&leaves).map(|(name, tensor)| {
            ensure!(name != "__metadata__", "the format reserves the name `{name}`");
            let Some(&(_, dtype)) = STORED.iter().find(|(own, _)| *own == tensor.dtype()) else {
                bail!(ErrorKind::UnsupportedType => "`{name}` is {}, and the format has no such element type", tensor.ty())
            };
            Ok((name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.data().bytes()).map_err(unreadable)?))
        });
        replace(path, views.collect::<Result<_>>()?).map_err(unreadable)
    });
    saved.map_err(|error| error.within(format_args!("cannot save `{}`", path.display())))
}

fn replace(path: &Path, tensors: Vec<(String, TensorView<'_>)>) -> Result<(), SafeTensorError> {
    // A rename would replace a file that may not be written.
    File::options()
        .write(true)
        .open(path)
        .map(drop)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    // A link stays a link, and the file keeps its permissions. Creating a draft shows what those of a new file would be.
    let mut path = std::path::absolute(path)?;
    while let Ok(target) = fs::read_link(&path) {
        path = path.with_file_name(target);
    }
    let draft = tempfile::Builder::new()
        .make_in(path.parent().unwrap_or(&path), |draft| File::create_new(draft))?
        .into_temp_path();
    let permissions = fs::metadata(&path).or_else(|_| fs::metadata(&draft))?.permissions();
    safetensors::serialize_to_file(tensors, None, &draft)?;
    File::options().write(true).open(&draft)?.sync_all()?;
    fs::set_permissions(&draft, permissions)?;
    Ok(draft.persist(path).map_err(|failure| failure.error)?)
}

/// Reads a structure like `like`, whose leaves are tensors or types. Its settings are kept.
///
/// The file must have exactly those names, with those types. `f16` and `bf16` count as `f32`, and are converted.
pub fn load<L: Typed, T: Structure<L>>(path: impl AsRef<Path>, like: T) -> Result<T::With<Tensor>> {
    load_renamed(path, like, |name| Some(name.into()))
}

/// Like [`load`], but `rename` gives the leaf for each name in the file, or `None` to leave that tensor out.
pub fn load_renamed<L: Typed, T: Structure<L>>(
    path: impl AsRef<Path>,
    like: T,
    mut rename: impl FnMut(&str) -> Option<String>,
) -> Result<T::With<Tensor>> {
    let mut types = Vec::new();
    like.map_leaves(|leaf| types.push(leaf.type_of()));
    let tensors = read(path.as_ref(), |file| {
        let mut stored = BTreeMap::new();
        for (name, view) in file.iter().sorted_by_key(|(name, _)| *name) {
            if let Some((first, _)) = rename(name).and_then(|leaf| stored.insert(leaf, (name, view))) {
                bail!("`{first}` and `{name}` are renamed to the same leaf");
            }
        }
        let names = distinct_names(&like)?;
        let views = Vec::from_iter(names.iter().map(|name| stored.remove(name)));
        let missing =
            Vec::from_iter(names.iter().zip(&views).filter(|(_, view)| view.is_none()).map(|(name, _)| name));
        let faults =
            [("the file lacks", missing), ("the structure has no leaf for", stored.keys().collect())];
        let faults = faults
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(fault, names)| format!("{fault} {}", some_of(names)))
            .join(", and ");
        ensure!(faults.is_empty(), "{faults}");
        views.into_iter().flatten().zip(&types).map(|((name, view), ty)| tensor(name, &view, ty)).collect()
    });
    Ok(refilled(&like, tensors?))
}

/// The type of each tensor in a file. `load(path, types(path)?)` reads a file whose contents are not known.
pub fn types(path: impl AsRef<Path>) -> Result<BTreeMap<String, Type>> {
    read(path.as_ref(), |file| {
        file.iter().map(|(name, view)| Ok((name.into(), type_of(name, &view)?))).collect()
    })
}

fn read<T>(path: &Path, use_file: impl FnOnce(SafeTensors<'_>) -> Result<T>) -> Result<T> {
    let bytes = fs::read(path).map_err(|error| unreadable(error.into()));
    let outcome = bytes.and_then(|bytes| use_file(SafeTensors::deserialize(&bytes).map_err(unreadable)?));
    outcome.map_err(|error| error.within(format_args!("cannot load `{}`", path.display())))
}

fn unreadable(error: SafeTensorError) -> Error {
    let error = match error {
        SafeTensorError::IoError(error) => Error::from_source(error),
        error => Error::from_source(error).within("it is truncated, or is not in the safetensors format"),
    };
    error.with_kind(ErrorKind::File)
}

fn distinct_names<L>(structure: &impl Structure<L>) -> Result<Vec<String>> {
    let names = names(structure);
    let repeated = names.iter().duplicates().next().cloned();
    repeated.map_or(Ok(names), |name| bail!("two leaves have the name `{name}`"))
}

fn some_of(names: &[&String]) -> String {
    const SHOWN: usize = 4;
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    list(names.iter().take(SHOWN).map(|name| format!("`{name}`"))) + &more
}

fn type_of(name: &str, view: &TensorView<'_>) -> Result<Type> {
    let stored = if matches!(view.dtype(), Dtype::F16 | Dtype::BF16) { Dtype::F32 } else { view.dtype() };
    let Some(&(dtype, _)) = STORED.iter().find(|(_, other)| *other == stored) else {
        bail!(ErrorKind::UnsupportedType => "`{name}` holds {stored}, and Primula has no such element type")
    };
    Ok(Type::new(dtype, view.shape()))
}

fn tensor(name: &str, view: &TensorView<'_>, ty: &Type) -> Result<Tensor> {
    let stored = type_of(name, view)?;
    ensure!(stored == *ty, "`{name}` is {stored} in the file, but {ty} in the structure");
    let widened = |widen: fn([u8; 2]) -> f32| {
        Tensor::new(ty.shape(), view.data().as_chunks().0.iter().copied().map(widen).collect())
    };
    match view.dtype() {
        Dtype::F16 => widened(|bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => widened(|bytes| bf16::from_le_bytes(bytes).into()),
        _ => Tensor::from_bytes(ty, |bytes| {
            bytes.copy_from_slice(view.data());
            Ok(())
        }),
    }
}
