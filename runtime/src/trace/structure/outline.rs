//! The outline of a structure: its field names, lengths, keys and settings, without the values of its leaves.

use std::any::Any;
use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use itertools::Itertools;

use super::Structure;
use crate::prelude::*;

/// The path from the root of a structure to one of its parts, as a linked list on the stack.
pub struct Path<'a> {
    last: Option<(&'a Path<'a>, Step)>,
    /// Collects the finished paths, if the walk is building an outline.
    outline: Option<&'a RefCell<Vec<Step>>>,
}

/// One step of a path. `Leaf`, `Empty` and `Setting` end the path.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Step {
    Field(&'static str),
    Index(usize),
    Key(DynSetting),
    /// Enters a `Some`. This step does not appear in a leaf's name.
    Inside,
    /// Enters a variant of an enum. Nor does this one.
    Variant(&'static str),
    Leaf,
    Empty,
    /// A setting, with its `Debug` text if that contains −0. A −0 equals 0, yet a function can tell them apart.
    Setting(DynSetting, Option<String>),
}

impl<'a> Path<'a> {
    pub(super) const ROOT: Self = Self { last: None, outline: None };

    fn then(&'a self, step: Step) -> Self {
        Self { last: Some((self, step)), outline: self.outline }
    }

    /// Extends the path into a field.
    pub fn field(&'a self, name: &'static str) -> Self {
        self.then(Step::Field(name))
    }

    /// Extends the path into a variant, which is recorded even if it has no fields.
    pub fn variant(&'a self, name: &'static str) -> Self {
        let path = self.then(Step::Variant(name));
        path.end_if(true);
        path
    }

    pub(super) fn index(&'a self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub(super) fn inside(&'a self) -> Self {
        self.then(Step::Inside)
    }

    pub(super) fn key(&'a self, key: &impl Setting) -> Self {
        self.then(Step::Key(DynSetting(Arc::new(key.clone()))))
    }

    /// Records a setting at this path, and returns a clone of it.
    pub fn setting<T: Setting>(&self, value: &T) -> T {
        let shows_minus_zero = |text: &String| {
            text.split("-0.0").skip(1).any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let text = || Some(format!("{value:?}")).filter(shows_minus_zero);
        self.end(|| Step::Setting(DynSetting(Arc::new(value.clone())), text()));
        value.clone()
    }

    /// Records an empty container. It has no leaves, but a function can still observe it, as by the length of a `Vec`.
    pub(super) fn end_if(&self, is_empty: bool) {
        if is_empty {
            self.end(|| Step::Empty);
        }
    }

    fn end(&self, end: impl FnOnce() -> Step) {
        if let Some(outline) = self.outline {
            let steps = std::iter::successors(self.last.as_ref(), |(parent, _)| parent.last.as_ref());
            outline.borrow_mut().extend(steps.map(|(_, step)| step.clone()).chain([end()]));
        }
    }
}

/// The type of a field that is marked `#[tree(setting)]`. The derive requires `Default` separately.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a setting",
    note = "write `#[derive(Clone, Debug, Default, PartialEq)]` on the type"
)]
pub trait Setting: Clone + Debug + PartialEq + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Debug + PartialEq + Send + Sync + 'static> Setting for T {}

trait AnySetting: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Setting> AnySetting for T {
    /// A setting that holds a NaN is unequal to itself, which a cache key must not be. Two such settings are compared
    /// by their `Debug` text.
    #[expect(clippy::eq_op, reason = "it finds a NaN")]
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref::<T>().is_some_and(|other| {
            self == other || self != self && other != other && format!("{self:?}") == format!("{other:?}")
        })
    }
}

/// A type-erased setting or map key.
#[derive(Clone)]
struct DynSetting(Arc<dyn AnySetting>);

impl PartialEq for DynSetting {
    fn eq(&self, other: &Self) -> bool {
        AnySetting::equals(&*self.0, &*other.0)
    }
}

impl Eq for DynSetting {}

impl Hash for DynSetting {
    /// Hashes nothing. Floats are not `Hash`, and a program has too few settings for collisions to matter.
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The paths to every leaf, setting and empty container, concatenated, so that an outline is cheap to build and
/// compare. Each path lists its steps from the innermost to the root, and then the step that ends it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Outline(Vec<Step>);

impl Outline {
    pub fn of<L>(structure: &(impl Structure<L> + ?Sized)) -> Self {
        let steps = RefCell::default();
        structure.__walk(&Path { last: None, outline: Some(&steps) }, &mut |path, _| path.end(|| Step::Leaf));
        Self(steps.into_inner())
    }

    fn paths(&self) -> impl Iterator<Item = &[Step]> {
        self.0.split_inclusive(|step| matches!(step, Step::Leaf | Step::Empty | Step::Setting(..)))
    }

    pub fn leaf_names(&self) -> Vec<String> {
        self.paths().filter(|path| path.last() == Some(&Step::Leaf)).map(name).collect()
    }

    /// The names of the leaves with a dot between any two steps, and with no quotes around a key that is text.
    #[cfg(feature = "safetensors")]
    pub fn dotted_names(&self) -> Vec<String> {
        let part = |step: &Step| match step {
            Step::Field(field) => Some(field.to_string()),
            Step::Index(index) => Some(index.to_string()),
            Step::Key(DynSetting(key)) => {
                fn text<T: AsRef<str> + 'static>(key: &dyn Any) -> Option<&str> {
                    key.downcast_ref::<T>().map(T::as_ref)
                }
                let kinds = [
                    text::<String>,
                    text::<&str>,
                    text::<Box<str>>,
                    text::<Arc<str>>,
                    text::<std::borrow::Cow<'_, str>>,
                ];
                let text = kinds.into_iter().find_map(|text| text(&**key));
                Some(text.map_or_else(|| format!("{key:?}"), String::from))
            }
            Step::Inside | Step::Variant(_) | Step::Leaf | Step::Empty | Step::Setting(..) => None,
        };
        self.paths()
            .filter(|path| path.last() == Some(&Step::Leaf))
            .map(|path| path.iter().rev().filter_map(part).join("."))
            .collect()
    }

    /// Checks that a structure has this outline. The error names the first difference.
    pub fn check<L>(&self, structure: &(impl Structure<L> + ?Sized)) -> Result<()> {
        let given = Self::of(structure);
        if *self == given {
            return Ok(());
        }
        let mut pairs = self.paths().zip_longest(given.paths()).map(|pair| pair.left_and_right());
        let (expected, given) = pairs.find(|(expected, given)| expected != given).unwrap_or_default();
        bail!("the structures differ: expected {}, but got {}", describe(expected), describe(given))
    }
}

fn name(path: &[Step]) -> String {
    path.iter().rfold(String::new(), |mut name, step| {
        _ = match step {
            Step::Field(field) => write!(name, "{}{field}", if name.is_empty() { "" } else { "." }),
            Step::Index(index) => write!(name, "[{index}]"),
            Step::Key(key) => write!(name, "[{:?}]", key.0),
            Step::Inside | Step::Variant(_) | Step::Leaf | Step::Empty | Step::Setting(..) => Ok(()),
        };
        name
    })
}

fn describe(path: Option<&[Step]>) -> String {
    match path {
        None => "no more".into(),
        Some(path @ [Step::Variant(variant), .., Step::Empty]) if name(path).is_empty() => {
            format!("the variant `{variant}`")
        }
        Some(path @ [Step::Variant(variant), .., Step::Empty]) => {
            format!("the variant `{variant}` of `{}`", name(path))
        }
        Some(path @ [.., Step::Leaf]) if name(path).is_empty() => "a single leaf".into(),
        Some(path) if name(path).is_empty() => "nothing".into(),
        Some(path @ [.., Step::Empty]) => format!("an empty `{}`", name(path)),
        Some(path @ [.., Step::Setting(value, _)]) => format!("`{}` = {:?}", name(path), value.0),
        Some(path) => format!("`{}`", name(path)),
    }
}
