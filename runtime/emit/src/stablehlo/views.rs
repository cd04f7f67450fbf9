//! Reads and writes an array through an index map, by slices, pads, reversals and transposes. No array here is empty.

use itertools::Itertools;
use primula_ir::prelude::*;
use primula_ir::{AxisMap, IndexMap, Placement};

use super::builder::{Builder, Value};
use super::syntax::integers;

/// The indices that a map reaches on one axis of an array, in rising order.
#[derive(Clone, Copy)]
struct Reach {
    first: usize,
    count: usize,
    step: usize,
    /// The axis of the domain that the index follows, unless it stays in one place.
    axis: Option<usize>,
    is_reversed: bool,
}

impl Reach {
    fn all(map: &IndexMap, domain: &Shape) -> Vec<Self> {
        let reach = |&AxisMap { start, step, axis }: &AxisMap| match axis
            .filter(|&axis| step != 0 && domain[axis] > 1)
        {
            None => Self { first: start, count: 1, step: 1, axis: None, is_reversed: false },
            Some(own) => {
                let (count, is_reversed, step) = (domain[own], step < 0, step.unsigned_abs());
                Self {
                    first: if is_reversed { start - step * (count - 1) } else { start },
                    count,
                    step,
                    axis,
                    is_reversed,
                }
            }
        };
        map.0.iter().map(reach).collect()
    }

    fn end(&self) -> usize {
        self.first + self.step * (self.count - 1) + 1
    }
}

/// The axes of the domain that a map follows, in rising order.
pub(super) fn followed(map: &IndexMap, domain: &Shape) -> Vec<usize> {
    let reaches = Reach::all(map, domain);
    (0..domain.rank()).filter(|&axis| reaches.iter().any(|reach| reach.axis == Some(axis))).collect()
}

pub(super) fn extents(shape: &[usize], axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| shape[axis]).collect()
}

/// The axes of an array that move, sorted by the axis of the domain that they follow. Those of a diagonal are then adjacent.
struct Moving {
    order: Vec<usize>,
    /// For each followed axis of the domain, the size of its group of axes, and the distance between its positions in that group.
    sizes: Shape,
    steps: Vec<usize>,
}

impl Moving {
    fn new(reaches: &[Reach]) -> Self {
        let moving = Vec::from_iter(reaches.iter().filter(|reach| reach.axis.is_some()));
        let order = argsort(moving.iter().flat_map(|reach| reach.axis).collect());
        let groups = order.chunk_by(|&a, &b| moving[a].axis == moving[b].axis).map(|group| {
            let (extent, rank) = (moving[group[0]].count, group.len() as u32);
            (extent.pow(rank), (0..rank).map(|power| extent.pow(power)).sum::<usize>())
        });
        let (sizes, steps): (Vec<_>, _) = groups.unzip();
        Self { order, sizes: sizes.into(), steps }
    }
}

impl Builder {
    /// An operation that only moves elements, and so leaves a splat one.
    fn moved(&mut self, name: &str, x: &Value, details: &str, shape: Shape) -> Value {
        let ty = x.ty.with_shape(shape);
        x.as_splat()
            .map_or_else(|| self.op(name, [x], details, ty.clone()), |number| Value::splat(number, &ty))
    }

    pub fn reshape(&mut self, x: &Value, shape: &Shape) -> Value {
        if x.shape() == shape { x.clone() } else { self.moved("reshape", x, "", shape.clone()) }
    }

    pub fn transpose(&mut self, x: &Value, order: &[usize]) -> Value {
        if order.is_sorted() {
            return x.clone();
        }
        self.moved(
            "transpose",
            x,
            &format!("{{permutation = {}}}", integers(order)),
            extents(x.shape(), order),
        )
    }

    /// Takes the first index, the end and the step on each axis.
    pub fn slice(&mut self, x: &Value, ranges: impl Iterator<Item = (usize, usize, usize)>) -> Value {
        let (firsts, ends, steps): (Vec<_>, Vec<_>, Vec<_>) = ranges.multiunzip();
        let shape =
            Shape::from_iter((0..firsts.len()).map(|axis| (ends[axis] - firsts[axis]).div_ceil(steps[axis])));
        if *x.shape() == shape {
            return x.clone();
        }
        let details = format!(
            "{{start_indices = {}, limit_indices = {}, strides = {}}}",
            integers(firsts),
            integers(ends),
            integers(steps)
        );
        self.moved("slice", x, &details, shape)
    }

    /// The inverse of `slice`, with zeros elsewhere. Takes the first index, the step and the new extent on each axis.
    fn pad(&mut self, x: &Value, places: impl Iterator<Item = (usize, usize, usize)>) -> Value {
        let (firsts, steps, shape): (Vec<_>, Vec<_>, Vec<_>) = places.multiunzip();
        if **x.shape() == *shape {
            return x.clone();
        }
        let highs =
            (0..shape.len()).map(|axis| shape[axis] - firsts[axis] - steps[axis] * (x.shape()[axis] - 1) - 1);
        let details = format!(
            "{{edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}}}",
            integers(&firsts),
            integers(highs),
            integers(steps.iter().map(|step| step - 1))
        );
        self.op("pad", [x, &Value::zeros(&x.ty.with_shape([]))], &details, x.ty.with_shape(shape))
    }

    fn reverse(&mut self, x: &Value, reaches: &[Reach]) -> Value {
        match Vec::from_iter(reaches.iter().positions(|reach| reach.is_reversed)) {
            axes if axes.is_empty() => x.clone(),
            axes => {
                self.moved("reverse", x, &format!("{{dimensions = {}}}", integers(axes)), x.shape().clone())
            }
        }
    }

    /// Axis `i` of `x` becomes axis `axes[i]` of the result. They must rise.
    pub fn broadcast(&mut self, x: &Value, axes: &[usize], shape: &Shape) -> Value {
        if x.ty.size() == shape.size() {
            return self.reshape(x, shape);
        }
        self.moved(
            "broadcast_in_dim",
            x,
            &format!("{{broadcast_dimensions = {}}}", integers(axes)),
            shape.clone(),
        )
    }

    pub fn concatenate(&mut self, parts: &[Value], axis: usize) -> Value {
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        self.op("concatenate", parts, &format!("{{dimension = {axis} : i64}}"), parts[0].ty.with_shape(shape))
    }

    /// For each position of a domain, the element of `x` that the map picks.
    pub fn view(&mut self, x: &Value, map: &IndexMap, domain: &Shape) -> Value {
        let (reaches, axes) = (Reach::all(map, domain), followed(map, domain));
        let x = self.slice(x, reaches.iter().map(|reach| (reach.first, reach.end(), reach.step)));
        let x = self.reverse(&x, &reaches);
        let Moving { order, sizes, steps } = Moving::new(&reaches);
        if order.is_sorted() && order.len() == axes.len() && x.ty.size() == domain.size() {
            return self.reshape(&x, domain);
        }
        let x = self.reshape(&x, &x.shape().iter().copied().filter(|&extent| extent > 1).collect());
        let x = self.transpose(&x, &order);
        let x = self.reshape(&x, &sizes);
        let x = self.slice(&x, sizes.iter().zip(steps).map(|(&size, step)| (0, size, step)));
        self.broadcast(&x, &axes, domain)
    }

    /// The elements of a part in the order of the array that they go to, without the gaps between them.
    fn arranged(&mut self, Placement { domain, from, to }: &Placement, part: &Value) -> (Value, Vec<Reach>) {
        let (part, reaches) = (self.view(part, from, domain), Reach::all(to, domain));
        let (Moving { order, sizes, steps }, shape) =
            (Moving::new(&reaches), Shape::from_iter(reaches.iter().map(|reach| reach.count)));
        let mut x = part;
        if !order.is_sorted() || order.len() > sizes.rank() {
            x = self.reshape(&x, &extents(domain, &followed(to, domain)));
            x = self.pad(&x, steps.into_iter().zip(sizes.iter()).map(|(step, &size)| (0, step, size)));
            let counts = Vec::from_iter(shape.iter().copied().filter(|&extent| extent > 1));
            x = self.reshape(&x, &extents(&counts, &order));
            x = self.transpose(&x, &argsort(order.clone()));
        }
        x = self.reshape(&x, &shape);
        (self.reverse(&x, &reaches), reaches)
    }

    /// Zeros, with parts that lie apart along one axis. Each is padded up to the next, and they are concatenated.
    pub fn place(&mut self, places: &[Placement], operands: &[Value], ty: &Type) -> Value {
        let parts = places.iter().zip(operands).filter(|(place, _)| place.domain.size() > 0);
        let mut parts = Vec::from_iter(parts.map(|(place, operand)| self.arranged(place, operand)));
        let whole = |reaches: &[Reach]| {
            Vec::from_iter(
                reaches
                    .iter()
                    .zip(ty.shape().iter())
                    .map(|(reach, &extent)| (reach.first, reach.step, extent)),
            )
        };
        match &parts[..] {
            [] => return Value::zeros(ty),
            [(part, reaches)] => return self.pad(part, whole(reaches).into_iter()),
            _ => {}
        }
        let separates = |&axis: &usize| {
            let order = argsort(parts.iter().map(|(_, reaches)| reaches[axis].first).collect());
            order.windows(2).all(|pair| parts[pair[0]].1[axis].end() <= parts[pair[1]].1[axis].first)
        };
        let axis = (0..ty.rank()).find(separates).expect("the class was checked");
        sort_by_number(&mut parts, |(_, reaches)| reaches[axis].first);
        let borders = [0]
            .into_iter()
            .chain(parts[1..].iter().map(|(_, reaches)| reaches[axis].first))
            .chain([ty.shape()[axis]]);
        let slabs = parts.iter().zip(borders.tuple_windows()).map(|((part, reaches), (begin, end))| {
            let mut places = whole(reaches);
            places[axis] = (reaches[axis].first - begin, reaches[axis].step, end - begin);
            self.pad(part, places.into_iter())
        });
        let slabs = Vec::from_iter(slabs);
        self.concatenate(&slabs, axis)
    }

    /// Adds a part to an array, and touches only the window that encloses it.
    pub fn add_part(&mut self, total: &Value, place: &Placement, part: &Value) -> Value {
        if place.domain.size() == 0 {
            return total.clone();
        }
        let (part, reaches) = self.arranged(place, part);
        let part = self.pad(&part, reaches.iter().map(|reach| (0, reach.step, reach.end() - reach.first)));
        let before = self.slice(total, reaches.iter().map(|reach| (reach.first, reach.end(), 1)));
        let after = self.apply("add", &[&before, &part]);
        self.overwrite(total, &after, &Vec::from_iter(reaches.iter().map(|reach| Value::index(reach.first))))
    }
}
