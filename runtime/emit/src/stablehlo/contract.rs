//! Prints a contraction as a product or a convolution, with strong zeros.

use itertools::Itertools;
use primula_ir::prelude::*;
use primula_ir::{Contraction, IndexMap, Sliding};

use super::builder::{Builder, Origin, Value};
use super::syntax::integers;
use super::views::extents;

/// A guarded product of up to this many terms is a sum of guarded products, which needs no branch.
const LARGEST_ELEMENTWISE: usize = 1 << 12;

/// The most axes of space that a GPU's convolutions have.
const MOST_SLIDES: usize = 3;

/// By default a GPU would multiply `f32` with a significand of ten bits.
const PRECISION: &str = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";

/// A bilinear function of two arrays.
#[derive(Clone)]
struct Product<'a> {
    axes: &'a Contraction,
    ty: &'a Type,
    /// The axes of the result and then the contracted ones, and the one of those that each axis of each factor follows.
    domain: Shape,
    followed: [Vec<usize>; 2],
    /// The side that is read through sliding windows, with those in the order of their axes.
    windows: Option<(usize, Vec<Sliding>)>,
}

impl Product<'_> {
    /// The array beneath a factor's windows, if the product is a convolution of it. For each window, the sum must run either within
    /// it, as in a forward pass, or over its positions, as in the gradient of a filter.
    fn beneath(&self, side: usize, mut factor: &Value) -> Option<(Value, Vec<Sliding>)> {
        let mut slides = Vec::new();
        while let Origin::Windows(array, sliding) = &factor.origin {
            slides.insert(0, *sliding);
            factor = array;
        }
        let (rank, kept) = (factor.ty.rank(), self.axes.batch[0].len()..self.ty.rank());
        let is_convolved = |(at, sliding): (usize, &Sliding)| {
            let pair = [sliding.axis, rank + at].map(|axis| self.followed[side][axis]);
            sliding.axis < rank && kept.contains(&pair[0].min(pair[1])) && pair[0].max(pair[1]) >= kept.end
        };
        let fits = (1..=MOST_SLIDES).contains(&slides.len())
            && slides.iter().map(|sliding| sliding.axis).all_unique();
        (fits && self.ty.dtype().kind() == Kind::Real && slides.iter().enumerate().all(is_convolved))
            .then(|| (factor.clone(), slides))
    }
}

impl Builder {
    /// `strong` lists the factors whose zeros override an infinity or a NaN.
    pub fn contract(
        &mut self,
        axes: &Contraction,
        strong: &[usize],
        factors: [&Value; 2],
        ty: &Type,
    ) -> Value {
        let (domain, followed) = axes.spread(&factors.map(|factor| factor.ty.clone()), ty);
        if domain.size() == 0 {
            return Value::zeros(ty);
        }
        let (mut product, mut factors) =
            (Product { axes, ty, domain, followed, windows: None }, factors.map(Value::clone));
        if let Some((side, (array, slides))) =
            (0..2).find_map(|side| Some((side, product.beneath(side, &factors[side])?)))
        {
            (factors[side], product.windows) = (array, Some((side, slides)));
        }
        let factors = factors.map(|factor| self.named(&factor));
        let largest = factors
            .iter()
            .map(|factor| factor.ty.size())
            .fold(ty.size().max(LARGEST_ELEMENTWISE), usize::max);
        match strong {
            [] => self.product(&product, &factors),
            _ if product.windows.is_none() && product.domain.size() <= largest => {
                self.guarded_terms(&product, strong, &factors)
            }
            _ => self.guarded_product(&product, strong, &factors),
        }
    }

    fn product(&mut self, product: &Product<'_>, factors: &[Value; 2]) -> Value {
        if let Some((side, slides)) = &product.windows {
            return self.convolution(product, *side, slides, factors);
        }
        let Contraction { batch, contract } = product.axes;
        let fields = [
            ("lhs_batching", &batch[0]),
            ("rhs_batching", &batch[1]),
            ("lhs_contracting", &contract[0]),
            ("rhs_contracting", &contract[1]),
        ];
        let fields = fields
            .iter()
            .filter(|(_, axes)| !axes.is_empty())
            .map(|(name, axes)| format!("{name}_dimensions = {axes:?}"));
        let details = format!("{{dot_dimension_numbers = #stablehlo.dot<{}>, {PRECISION}}}", list(fields));
        self.op("dot_general", factors, &details, product.ty.clone())
    }

    fn convolution(
        &mut self,
        Product { axes, ty, domain, followed, .. }: &Product<'_>,
        side: usize,
        slides: &[Sliding],
        factors: &[Value; 2],
    ) -> Value {
        let (array, rank, own, other) =
            (&factors[side], factors[side].ty.rank(), &followed[side], &followed[1 - side]);
        // For each axis of space: the axis of the domain that is kept, the one that is summed, and the step along each.
        let (kept, summed, strides, dilations): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            (slides.iter().zip(rank..))
                .map(|(sliding, within)| {
                    let (a, b) = ((own[sliding.axis], sliding.stride), (own[within], sliding.dilation));
                    let pair = [a.min(b), a.max(b)];
                    let [(kept, stride), (summed, dilation)] =
                        pair.map(|(axis, step)| (axis, if domain[axis] > 1 { step } else { 1 }));
                    (kept, summed, stride, dilation)
                })
                .multiunzip();
        let spans =
            Vec::from_iter((0..slides.len()).map(|at| {
                (domain[kept[at]] - 1) * strides[at] + (domain[summed[at]] - 1) * dilations[at] + 1
            }));
        let groups = Vec::from_iter(0..axes.batch[0].len());
        let free = |axes: &[usize]| {
            Vec::from_iter(
                (groups.len()..ty.rank()).filter(|axis| axes.contains(axis) && !kept.contains(axis)),
            )
        };
        let (examples, filters) = (free(own), free(other));
        let channels = Vec::from_iter((ty.rank()..domain.rank()).filter(|axis| !summed.contains(axis)));
        let size = |axes: &[usize]| extents(domain, axes).size();
        let positions = |among: &[usize], axes: &[usize]| {
            Vec::from_iter(axes.iter().flat_map(|axis| among.iter().position(|other| other == axis)))
        };

        let mut order = positions(own, &[&examples[..], &groups, &channels].concat());
        order.extend(slides.iter().map(|sliding| sliding.axis));
        let image = self.transpose(array, &order);
        let ends = [&image.shape()[..rank - slides.len()], &spans].concat();
        let image = self.slice(&image, ends.into_iter().map(|end| (0, end, 1)));
        let image = self.reshape(
            &image,
            &[&[size(&examples), size(&groups) * size(&channels)], &spans[..]].concat().into(),
        );
        let filter = self.transpose(
            &factors[1 - side],
            &positions(other, &[&groups[..], &filters, &channels, &summed].concat()),
        );
        let outputs = size(&groups) * size(&filters);
        let filter =
            self.reshape(&filter, &[&[outputs, size(&channels)], &*extents(domain, &summed)].concat().into());

        let space = list(0..slides.len());
        let details = format!(
            "{{dimension_numbers = #stablehlo.conv<[b, f, {space}]x[o, i, {space}]->[b, f, {space}]>, window_strides = {}, rhs_dilation = {}, \
             feature_group_count = {} : i64, batch_group_count = 1 : i64, {PRECISION}}}",
            integers(&strides),
            integers(&dilations),
            size(&groups)
        );
        let shape = [&[size(&examples), outputs], &*extents(domain, &kept)].concat();
        let result = self.op("convolution", [&image, &filter], &details, ty.with_shape(shape));
        let result_axes = [examples, groups, filters, kept].concat();
        let result = self.reshape(&result, &extents(domain, &result_axes));
        self.transpose(&result, &positions(&result_axes, &Vec::from_iter(0..ty.rank())))
    }

    fn guarded_terms(
        &mut self,
        Product { ty, domain, followed, .. }: &Product<'_>,
        strong: &[usize],
        factors: &[Value; 2],
    ) -> Value {
        let spread = [0, 1].map(|side| {
            self.view(&factors[side], &IndexMap::following(followed[side].iter().copied().map(Some)), domain)
        });
        let mut terms = self.apply("multiply", &[&spread[0], &spread[1]]);
        for &side in strong {
            let is_zero = self.compare("EQ", &spread[side], &terms.filled(0.0));
            terms = self.select(&is_zero, &terms.filled(0.0), &terms);
        }
        self.reduce("add", &terms, &Vec::from_iter(ty.rank()..domain.rank()), Literal::ZERO)
    }

    /// The plain product, which is corrected only if it has a NaN.
    fn guarded_product(&mut self, product: &Product<'_>, strong: &[usize], factors: &[Value; 2]) -> Value {
        let plain = self.product(product, factors);
        let is_nan = self.compare("NE", &plain, &plain);
        let has_nan = self.reduce("or", &is_nan, &Vec::from_iter(0..plain.ty.rank()), Literal::ZERO);
        let regions = [true, false].map(|has_nan| {
            let arm = |this: &mut Self, _| {
                Ok(vec![if has_nan { this.corrected(product, strong, factors) } else { plain.clone() }])
            };
            self.region(&[], arm).expect("a product cannot fail")
        });
        self.op("if", [&has_nan], &format!("({})", list(regions)), plain.ty)
    }

    /// The sum of the terms that have no strong zero for a factor. A complex one is four real ones.
    fn corrected(&mut self, product: &Product<'_>, strong: &[usize], factors: &[Value; 2]) -> Value {
        let real = product.ty.dtype().real();
        let live = [0, 1].map(|side| {
            let x = &factors[side];
            if !strong.contains(&side) {
                return Value::zeros(&x.ty.with_dtype(real)).filled(1.0);
            }
            let is_nonzero = self.compare("NE", x, &x.filled(0.0));
            self.convert(&is_nonzero, real)
        });
        if product.ty.dtype() == real {
            return self.live_terms(product, [&factors[0], &factors[1]], &live);
        }
        let [a, b] = factors
            .each_ref()
            .map(|z| ["real", "imag"].map(|part| self.op(part, [z], "", z.ty.with_dtype(real))));
        let of_parts = Product { ty: &product.ty.with_dtype(real), ..product.clone() };
        let [rr, ii, ri, ir] =
            [(0, 0), (1, 1), (0, 1), (1, 0)].map(|(i, j)| self.live_terms(&of_parts, [&a[i], &b[j]], &live));
        let parts = [self.apply("subtract", &[&rr, &ii]), self.apply("add", &[&ri, &ir])];
        self.op("complex", &parts, "", product.ty.clone())
    }

    /// The sum of the real terms whose factors are both `live`, which is 1 or 0. Products of indicators count those that are not
    /// finite, and those that are infinities of either sign, so no array is larger than the factors or the result.
    fn live_terms(&mut self, product: &Product<'_>, factors: [&Value; 2], live: &[Value; 2]) -> Value {
        let [a, b] = [0, 1].map(|side| {
            let (x, zeros) = (factors[side], factors[side].filled(0.0));
            let difference = self.apply("subtract", &[x, x]);
            let (is_finite, is_nan) = (self.compare("EQ", &difference, &zeros), self.compare("NE", x, x));
            let sign = self.apply("sign", &[x]);
            let sign = self.select(&is_nan, &zeros, &sign);
            [x.clone(), live[side].clone(), sign].map(|whole| Parts {
                finite: self.select(&is_finite, &whole, &zeros),
                other: self.select(&is_finite, &zeros, &whole),
                whole,
            })
        });
        let finite = self.product(product, &[a[0].finite.clone(), b[0].finite.clone()]);
        let [count, signed] = [1, 2].map(|at| {
            let halves = [[&a[at].other, &b[at].whole], [&a[at].finite, &b[at].other]]
                .map(|pair| self.product(product, &pair.map(Value::clone)));
            let sum = self.apply("add", &[&halves[0], &halves[1]]);
            self.apply("round_nearest_even", &[&sum])
        });
        let size = self.apply("abs", &[&signed]);
        let have_one_sign = self.compare("EQ", &size, &count);
        let infinity = self.apply("multiply", &[&signed, &signed.filled(f64::INFINITY)]);
        let special = self.select(&have_one_sign, &infinity, &signed.filled(f64::NAN));
        let are_finite = self.compare("EQ", &count, &count.filled(0.0));
        self.select(&are_finite, &finite, &special)
    }
}

/// An array, and its elements where a factor is finite and where it is not, with zeros elsewhere.
struct Parts {
    whole: Value,
    finite: Value,
    other: Value,
}
