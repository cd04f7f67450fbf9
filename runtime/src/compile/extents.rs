//! Stand-ins for the extents that vary from call to call. Each is a prime of the same magnitude as its extent.

use std::sync::OnceLock;

use primula_cpu::Resize;
use primula_ir::{Axis, Layout};

use crate::prelude::*;

/// An extent of at most this is short.
const SHORT: usize = 32;
/// The most extents that vary in one graph.
const MOST_VARYING: usize = 4;
/// The stand-ins for the smallest extents are just below 2 to this power.
const LEAST_OCTAVE: u32 = 6;

/// Each stand-in, with the extent that it stands for.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Extents(SmallVec<[[usize; 2]; MOST_VARYING]>);

/// A short extent is taken to be fixed by the program, and loops are unrolled and tiled for it. So is a round one: 64, 96, 128, 192 and
/// so on, of which each doubling has only two.
pub(super) fn varies(extent: usize) -> bool {
    let is_round = extent.is_multiple_of(SHORT) && extent.checked_shr(extent.trailing_zeros()) <= Some(3);
    extent > SHORT && !is_round
}

/// The stand-in for the varying extent with this index that is just below `2^octave`.
///
/// It falls on the same side of the compiler's thresholds as most of the extents that it stands for.
fn prime(octave: u32, index: usize) -> Option<usize> {
    static PRIMES: [OnceLock<[usize; MOST_VARYING]>; 32] = [const { OnceLock::new() }; 32];
    let is_prime = |&n: &usize| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let primes = PRIMES.get(octave as usize)?.get_or_init(|| {
        let mut primes = (0..1 << octave).rev().filter(is_prime);
        std::array::from_fn(|_| primes.next().unwrap_or_default())
    });
    primes.get(index).copied()
}

impl Extents {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes stand-ins to their extents.
    pub fn resize(&self) -> Resize<'_> {
        Resize(&self.0)
    }

    /// The shape with a stand-in for each varying extent, or `None` if there are too many of those.
    pub fn outlined(&mut self, shape: &Shape) -> Option<Shape> {
        let mut extents = SmallVec::<[usize; 4]>::from_slice(shape);
        for extent in extents.iter_mut().filter(|extent| varies(**extent)) {
            *extent = self.stand_in(*extent)?;
        }
        Some(extents[..].into())
    }

    /// A new extent gets the least stand-in for its index that is no less than itself.
    fn stand_in(&mut self, extent: usize) -> Option<usize> {
        self.0.iter().find(|&&[_, own]| own == extent).map(|&[prime, _]| prime).or_else(|| {
            let mut primes =
                (extent.ilog2().max(LEAST_OCTAVE)..).map_while(|octave| prime(octave, self.len()));
            primes.find(|&prime| prime >= extent).inspect(|&prime| self.0.push([prime, extent]))
        })
    }

    /// The greatest and the least extents that have these stand-ins and differ from each other. `None` if one of these is less still.
    pub fn ends(&self) -> Option<[Self; 2]> {
        let mut least = Self::default();
        for (index, &[own, extent]) in self.0.iter().enumerate() {
            let below = if own.ilog2() < LEAST_OCTAVE { SHORT + index } else { prime(own.ilog2(), index)? };
            least.0.push([own, (below + 1..=extent).find(|&first| varies(first))?]);
        }
        Some([Self(self.0.iter().map(|&[own, _]| [own, own]).collect()), least])
    }

    /// The layout of an array whose shape has been outlined as `shape`.
    ///
    /// A stride that steps over a whole other axis follows that axis's stand-in. Any other stays as it is.
    pub fn outlined_layout(&self, layout: &Layout, shape: &Shape) -> Option<Layout> {
        let (mut outlined, mut order) = (layout.clone(), SmallVec::<[_; 4]>::from_iter(0..shape.rank()));
        order.sort_unstable_by_key(|&axis| layout.axes[axis].stride);
        for &axis in &order {
            let Axis { extent, stride } = layout.axes[axis];
            let is_inner =
                |own: &Axis| own.extent > 1 && own.stride > 0 && own.stride * own.extent as isize == stride;
            let stride = match layout.axes.iter().position(is_inner).map(|inner| outlined.axes[inner]) {
                _ if extent == 1 => 0,
                Some(inner) => inner.stride.checked_mul(inner.extent as isize)?,
                None => self.resize().keeps(stride.try_into().ok()?).then_some(stride)?,
            };
            outlined.axes[axis] = Axis { extent: shape[axis], stride };
        }
        Some(outlined)
    }
}
