//! The abstract value that sparsity detection tracks for each SSA value.

use std::rc::Rc;

use super::set::Set;
use crate::prelude::*;

#[derive(Clone, Default)]
pub(super) enum Fact {
    /// The value depends on no tangent, and is not a known constant.
    #[default]
    Unknown,
    Constant(Tensor),
    /// A normalized set of columns for each element.
    Linear(Rc<[Set]>),
}

/// Constants are compared by their bits, so that a loop that reads a NaN still reaches its fixed point.
impl PartialEq for Fact {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, Self::Unknown) => true,
            (Self::Constant(a), Self::Constant(b)) => a.data().bytes() == b.data().bytes(),
            (Self::Linear(a), Self::Linear(b)) => a == b,
            _ => false,
        }
    }
}

impl Fact {
    pub fn linear(mut sets: Vec<Set>) -> Self {
        sets.iter_mut().for_each(Set::normalize);
        Self::Linear(sets.into())
    }

    pub fn as_linear(&self) -> Option<&[Set]> {
        if let Self::Linear(sets) = self { Some(sets) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Tensor> {
        if let Self::Constant(tensor) = self { Some(tensor) } else { None }
    }

    pub fn sets(self, ty: &Type) -> Result<Rc<[Set]>> {
        if let Self::Linear(sets) = self { Ok(sets) } else { Ok(Set::for_each_element(ty)?.into()) }
    }

    /// The lattice join: the fact about a value that may be either of the two.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Linear(a), Self::Linear(b)) => {
                let mut sets = a.to_vec();
                sets.iter_mut().zip(&*b).for_each(|(set, other)| set.add(other));
                Self::linear(sets)
            }
            (linear @ Self::Linear(_), _) | (_, linear @ Self::Linear(_)) => linear,
            (a, b) if a == b => a,
            _ => Self::Unknown,
        }
    }

    pub fn row(&self, index: usize, ty: &Type) -> Self {
        match self {
            Self::Unknown => Self::Unknown,
            Self::Constant(tensor) => Self::Constant(tensor.row(index)),
            Self::Linear(sets) => Self::Linear(sets[index * ty.size()..][..ty.size()].into()),
        }
    }

    pub fn stack(rows: Vec<Self>, ty: &Type) -> Result<Self> {
        if rows.iter().any(|row| row.as_linear().is_some()) {
            let mut sets = Set::for_each_element(ty)?;
            for (target, row) in sets.chunks_mut((ty.size() / rows.len()).max(1)).zip(&rows) {
                row.as_linear().into_iter().for_each(|row| target.clone_from_slice(row));
            }
            return Ok(Self::Linear(sets.into()));
        }
        let Some(rows) = rows.iter().map(Self::as_constant).collect::<Option<Vec<_>>>() else {
            return Ok(Self::Unknown);
        };
        let mut stacked = Tensor::zeros(ty)?;
        rows.into_iter().enumerate().for_each(|(index, row)| stacked.set_row(index, row));
        Ok(Self::Constant(stacked))
    }
}
