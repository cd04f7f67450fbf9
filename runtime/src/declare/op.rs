//! The type-erased op that a graph stores.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::io::{Cursor, Write};
use std::sync::Arc;

use primula_ir::call_text;
use rustc_hash::FxBuildHasher;

use super::{Packing, Primitive, Rule, ShapeMap};

/// A primitive's parameters behind a trait object that can still be compared.
pub trait Erased: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn needs_drop(&self) -> bool;
}

impl<P: Any + Eq + Send + Sync> Erased for P {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn needs_drop(&self) -> bool {
        std::mem::needs_drop::<P>()
    }
}

/// Stands for `Send + Sync`, so that a parameter which is neither gets a single error message.
#[diagnostic::on_unimplemented(
    message = "a `#[param]` of `{Self}` is not `Send + Sync`",
    label = "graphs and tapes are shared between threads",
    note = "write `Arc` in place of `Rc`, and `Mutex` in place of `RefCell`"
)]
pub trait Erase {
    #[doc(hidden)]
    fn erase(self) -> Arc<dyn Erased>;
}

#[diagnostic::do_not_recommend]
impl<P: Erased> Erase for P {
    fn erase(self) -> Arc<dyn Erased> {
        Arc::new(self)
    }
}

/// A rule together with the values of its parameters. The values are hashed once and never copied.
#[derive(Clone)]
pub struct Op {
    rule: &'static Rule,
    params: Arc<dyn Erased>,
    /// `Some` for an op that takes functions or structures.
    pub(crate) packing: Option<Arc<Packing>>,
    hash: u64,
}

impl Op {
    /// Erases the type of a primitive.
    pub fn new<P: Primitive>(primitive: P) -> Self {
        Self::with_params(P::RULE, FxBuildHasher.hash_one(&primitive), primitive.erase())
    }

    /// The non-generic part of [`new`](Self::new), which is compiled once instead of once per op.
    fn with_params(rule: &'static Rule, hash: u64, params: Arc<dyn Erased>) -> Self {
        Self { rule, params, packing: None, hash: FxBuildHasher.hash_one((rule.name(), hash)) }
    }

    pub(crate) fn packed(self, packing: Packing) -> Self {
        Self { hash: FxBuildHasher.hash_one((self.hash, &packing)), packing: Some(Arc::new(packing)), ..self }
    }

    /// Downcasts to the primitive that the op was made from. Panics if that is not a `P`.
    pub fn get<P: Primitive>(&self) -> &P {
        let params: &dyn Any = &*self.params;
        params.downcast_ref().expect("a rule is only given its own op")
    }

    pub(crate) fn rule(&self) -> &'static Rule {
        self.rule
    }

    /// The op with other values for the parameters that are shapes, if it is shape-polymorphic. Any other stays as it is.
    pub(crate) fn with_shapes(&self, other: ShapeMap<'_>) -> Option<Self> {
        match self.rule.0.shape_polymorphism {
            Some(with_shapes) if self.packing.is_none() => with_shapes(self, other),
            _ => Some(self.clone()),
        }
    }

    /// Whether the parameters hold more than plain numbers.
    pub(crate) fn owns_memory(&self) -> bool {
        self.packing.is_some() || Erased::needs_drop(&*self.params)
    }

    /// Prints each parameter as `name=value`. A long value is truncated without being formatted in full.
    pub(crate) fn params(&self) -> Vec<String> {
        const LONGEST: usize = 60;
        let params = (self.rule.0.params)(self).into_iter().map(|(name, value)| {
            let mut start = Cursor::new([0; 4 * (LONGEST + 1)]);
            _ = write!(start, "{value:?}");
            let value = String::from_utf8_lossy(&start.get_ref()[..start.position() as usize]);
            match value.char_indices().nth(LONGEST) {
                Some((end, _)) => format!("{name}={}…", &value[..end]),
                None => format!("{name}={value}"),
            }
        });
        params.collect()
    }

    /// Prints a call, such as `reduce_sum(v1, axes=[0])`.
    pub(crate) fn call<T: fmt::Display>(&self, operands: impl IntoIterator<Item = T>) -> String {
        call_text(self.rule.name(), operands, &self.params())
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.params, &other.params)
            || self.hash == other.hash && self.params.equals(&*other.params))
            && self.packing == other.packing
    }
}

impl Eq for Op {}

impl Hash for Op {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
