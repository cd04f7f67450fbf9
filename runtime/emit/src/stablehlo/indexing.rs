//! Reads and writes at positions that are known only at run time.

use itertools::Itertools;
use primula_ir::prelude::*;
use primula_ir::{AxisMap, IndexMap, Indexing, Placement, Sliding};

use super::builder::{Builder, Value};
use super::syntax::integers;
use super::views::{extents, followed};

/// XLA adds the updates of a scatter one by one. If more than this many can meet, single precision would drift.
const LONGEST_PLAIN_SUM: usize = 1 << 13;

/// An indexing in StableHLO's terms. The array is viewed so that each of its axes is the indexed one, or follows one axis of the domain.
struct Dimensions {
    /// That view, and its shape.
    map: IndexMap,
    shape: Shape,
    indexed: usize,
    /// The axes of the domain along which the indices run, and along which either they or the array do.
    listed: Vec<usize>,
    spanned: Vec<usize>,
    /// The positions in `spanned` along which only the array runs.
    windows: Vec<usize>,
    /// The axes of the view and of the indices that run together.
    batch: [Vec<usize>; 2],
}

impl Dimensions {
    fn new(Indexing { domain, array, axis, .. }: &Indexing, extent: usize, listed: Vec<usize>) -> Self {
        let own = followed(array, domain);
        let indexed = followed(&IndexMap(array.0[..*axis].to_vec()), domain).len();
        let viewed = |axis: usize| own.binary_search(&axis).ok().map(|at| at + usize::from(at >= indexed));
        let mut map =
            IndexMap(array.0.iter().map(|map| AxisMap { axis: map.axis.and_then(viewed), ..*map }).collect());
        map.0[*axis] = AxisMap { start: 0, step: 1, axis: Some(indexed) };
        let mut shape = extents(domain, &own).to_vec();
        shape.insert(indexed, extent);

        let spanned = Vec::from_iter(own.iter().merge(&listed).copied().dedup());
        let windows = spanned.iter().positions(|axis| !listed.contains(axis)).collect();
        let batch: (Vec<_>, Vec<_>) =
            listed.iter().enumerate().filter_map(|(at, &axis)| Some((viewed(axis)?, at))).unzip();
        Self { map, shape: shape.into(), indexed, listed, spanned, windows, batch: batch.into() }
    }

    /// The attribute's fields, under the names that a gather or a scatter gives them.
    fn fields(&self, names: [&str; 5]) -> String {
        let values = [&self.windows[..], &[self.indexed], &self.batch[0], &self.batch[1], &[self.indexed]];
        let fields = names
            .iter()
            .zip(values)
            .filter(|(_, axes)| !axes.is_empty())
            .map(|(name, axes)| format!("{name} = {axes:?}, "));
        format!("{}index_vector_dim = {}", fields.format(""), self.listed.len())
    }
}

impl Builder {
    /// Views `x` over only some axes of a domain, which must include those that the map follows.
    fn view_along(&mut self, x: &Value, map: &IndexMap, domain: &Shape, axes: &[usize]) -> Value {
        let renumbered = map
            .0
            .iter()
            .map(|map| AxisMap { axis: map.axis.and_then(|axis| axes.binary_search(&axis).ok()), ..*map });
        self.view(x, &IndexMap(renumbered.collect()), &extents(domain, axes))
    }

    pub fn gather(&mut self, indexing: &Indexing, x: &Value, indices: &Value) -> Value {
        let domain = &indexing.domain;
        if x.ty.size() == 0 {
            return Value::zeros(&x.ty.with_shape(domain));
        }
        let dimensions =
            Dimensions::new(indexing, x.shape()[indexing.axis], followed(&indexing.indices, domain));
        let Dimensions { map, shape, indexed, listed, spanned, batch, .. } = &dimensions;
        let (x, indices) =
            (self.view(x, map, shape), self.view_along(indices, &indexing.indices, domain, listed));
        let sizes = (0..shape.rank())
            .map(|axis| if axis == *indexed || batch[0].contains(&axis) { 1 } else { shape[axis] });
        let fields = dimensions.fields([
            "offset_dims",
            "collapsed_slice_dims",
            "operand_batching_dims",
            "start_indices_batching_dims",
            "start_index_map",
        ]);
        let details =
            format!("{{dimension_numbers = #stablehlo.gather<{fields}>, slice_sizes = {}}}", integers(sizes));
        let picked = self.op("gather", [&x, &indices], &details, x.ty.with_shape(extents(domain, spanned)));
        self.broadcast(&picked, spanned, domain)
    }

    pub fn scatter(&mut self, indexing: &Indexing, x: &Value, indices: &Value, updates: &Value) -> Value {
        let domain = &indexing.domain;
        if domain.size() == 0 {
            return x.clone();
        }
        // Updates also meet along an axis that neither the array nor the indices follow.
        let (own, moving) = (followed(&indexing.array, domain), followed(&indexing.indices, domain));
        let listed = (0..domain.rank())
            .filter(|&axis| domain[axis] > 1 && (moving.contains(&axis) || !own.contains(&axis)));
        let dimensions = Dimensions::new(indexing, x.shape()[indexing.axis], listed.collect());
        let Dimensions { map, shape, listed, spanned, .. } = &dimensions;
        let indices = self.view_along(indices, &indexing.indices, domain, listed);
        let updates =
            self.view_along(updates, &IndexMap::broadcasting(updates.shape(), domain), domain, spanned);

        let (dtype, is_long) =
            (x.ty.dtype(), domain.size() / extents(domain, &own).size() > LONGEST_PLAIN_SUM);
        let wide = if is_long && dtype.is_differentiable() { dtype.promote(DType::F64) } else { dtype };
        let is_in_order =
            map.0.iter().all(|map| map.step > 0) && map.0.iter().filter_map(|map| map.axis).is_sorted();
        let is_in_place = wide == dtype && is_in_order && shape.size() == x.ty.size();
        let target = if is_in_place { self.reshape(x, shape) } else { Value::zeros(&Type::new(wide, shape)) };
        let fields = dimensions.fields([
            "update_window_dims",
            "inserted_window_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
            "scatter_dims_to_operand_dims",
        ]);
        let details = format!(
            "({}) {{scatter_dimension_numbers = #stablehlo.scatter<{fields}>}}",
            self.combiner("add", wide)
        );
        let updates = self.convert(&updates, wide);
        let sums = self.op("scatter", [&target, &indices, &updates], &details, target.ty.clone());
        if is_in_place {
            return self.reshape(&sums, x.shape());
        }
        let sums = self.convert(&sums, dtype);
        self.add_part(
            x,
            &Placement { domain: shape.clone(), from: IndexMap::identity(shape.rank()), to: map.clone() },
            &sums,
        )
    }

    /// Sliding windows of this shape, as a gather.
    pub fn windows(&mut self, x: &Value, sliding: Sliding, shape: &Shape) -> Value {
        let (axis, last, ty) =
            (sliding.axis, shape.rank() - 1, Type::i64([shape[sliding.axis], shape[shape.rank() - 1]]));
        let [between, within] = [0, 1].map(|own| {
            let (counts, step) = (self.iota(&ty, own), Literal::Integer(sliding.steps(shape)[own] as i64));
            self.apply("multiply", &[&counts, &Value::splat(step, &ty)])
        });
        let indices = self.apply("add", &[&between, &within]);
        let array = IndexMap::following((0..last).map(|own| (own != axis).then_some(own)));
        self.gather(
            &Indexing {
                domain: shape.clone(),
                array,
                indices: IndexMap::following([Some(axis), Some(last)]),
                axis,
            },
            x,
            &indices,
        )
    }

    /// The start of a window, as scalars. XLA clamps them too, but on a GPU it may first cut them to 32 bits.
    pub fn start(&mut self, start: &Value, whole: &Shape, window: &Shape) -> Vec<Value> {
        let first = |axis: usize| {
            if whole[axis] == window[axis] {
                return Value::index(0);
            }
            let first = self.view(
                start,
                &IndexMap(vec![AxisMap { start: axis, step: 0, axis: None }]),
                &Shape::default(),
            );
            let first = self.convert(&first, DType::I64);
            self.apply("clamp", &[&Value::index(0), &first, &Value::index(whole[axis] - window[axis])])
        };
        (0..whole.rank()).map(first).collect()
    }

    pub fn window(&mut self, x: &Value, start: &[Value], shape: &Shape) -> Value {
        if x.shape() == shape {
            return x.clone();
        }
        let details = format!("{{slice_sizes = {}}}", integers(shape.iter()));
        self.op("dynamic_slice", [x].into_iter().chain(start), &details, x.ty.with_shape(shape))
    }

    pub fn overwrite(&mut self, x: &Value, update: &Value, start: &[Value]) -> Value {
        match update.ty.size() {
            0 => x.clone(),
            size if size == x.ty.size() => update.clone(),
            _ => self.op("dynamic_update_slice", [x, update].into_iter().chain(start), "", x.ty.clone()),
        }
    }

    pub fn add_window(&mut self, x: &Value, update: &Value, start: &Value) -> Value {
        if update.ty.size() == 0 {
            return x.clone();
        }
        let start = self.start(start, x.shape(), update.shape());
        let before = self.window(x, &start, update.shape());
        let after = self.apply("add", &[&before, update]);
        self.overwrite(x, &after, &start)
    }
}
