//! GPT-2, with the names and the layouts of Hugging Face's files. It runs traced or eagerly.

use std::path::Path;

use primula::prelude::*;
use primula::safetensors;

/// The features of one head of attention, at every size of GPT-2.
const HEAD: usize = 64;

/// A linear layer, or the gain and the offset of a normalization.
#[derive(Clone, Tree)]
struct Affine<T> {
    weight: T,
    bias: T,
}

#[derive(Clone, Tree)]
struct Embedding<T> {
    weight: T,
}

#[derive(Clone, Tree)]
struct Attention<T> {
    c_attn: Affine<T>,
    c_proj: Affine<T>,
}

#[derive(Clone, Tree)]
struct Mlp<T> {
    c_fc: Affine<T>,
    c_proj: Affine<T>,
}

#[derive(Clone, Tree)]
struct Block<T> {
    ln_1: Affine<T>,
    attn: Attention<T>,
    ln_2: Affine<T>,
    mlp: Mlp<T>,
}

#[derive(Clone, Tree)]
pub struct Gpt2<T> {
    wte: Embedding<T>,
    wpe: Embedding<T>,
    h: Vec<Block<T>>,
    ln_f: Affine<T>,
}

/// The keys and the values of each layer, by head and position.
pub type Cache<T> = Vec<[T; 2]>;

impl Gpt2<Tensor> {
    /// The sizes are those in the file. Its stored masks are left out.
    pub fn load(path: &Path) -> Result<Self> {
        let types = safetensors::types(path)?;
        let layers = types.keys().filter(|name| name.ends_with(".ln_1.bias")).count();
        let Some(&[words, width]) =
            types.iter().find(|(name, _)| name.ends_with("wte.weight")).map(|(_, ty)| &**ty.shape())
        else {
            bail!("`{}` has no matrix `wte.weight`, so it holds no GPT-2", path.display())
        };
        let linear = |from: usize, to: usize| Affine { weight: Type::f32([from, to]), bias: Type::f32([to]) };
        let norm = || Affine { weight: Type::f32([width]), bias: Type::f32([width]) };
        let block = Block {
            ln_1: norm(),
            attn: Attention { c_attn: linear(width, 3 * width), c_proj: linear(width, width) },
            ln_2: norm(),
            mlp: Mlp { c_fc: linear(width, 4 * width), c_proj: linear(4 * width, width) },
        };
        let [wte, wpe] = [words, 1024].map(|rows| Embedding { weight: Type::f32([rows, width]) });
        safetensors::load_renamed(path, Gpt2 { wte, wpe, h: vec![block; layers], ln_f: norm() }, |name| {
            (!name.ends_with(".attn.bias")).then(|| name.trim_start_matches("transformer.").into())
        })
    }

    /// A cache with room for this many tokens.
    pub fn empty_cache(&self, tokens: usize) -> Result<Cache<Tensor>> {
        let ty = Type::f32([self.wte.weight.shape()[1] / HEAD, tokens, HEAD]);
        self.h.iter().map(|_| Ok([Tensor::zeros(&ty)?, Tensor::zeros(&ty)?])).collect()
    }
}

impl<V: Value> Affine<V> {
    fn linear(&self, x: &V) -> V {
        x.matmul(&self.weight) + &self.bias
    }

    fn normalized(&self, x: &V) -> V {
        x.layer_norm(-1, 1e-5) * &self.weight + &self.bias
    }
}

impl<V: Value> Gpt2<V> {
    /// The last features of each token. `attend` takes a layer's number, and its queries, keys and values by head.
    fn features(&self, tokens: &V, positions: &V, mut attend: impl FnMut(usize, [V; 3]) -> V) -> V {
        let mut x = self.wte.weight.take(tokens, 0) + self.wpe.weight.take(positions, 0);
        let shape = x.shape();
        let by_head = |x: V| {
            x.reshape([&tokens.shape()[..], &[shape[shape.rank() - 1] / HEAD, HEAD]].concat())
                .swap_axes(-2, -3)
        };
        for (layer, Block { ln_1, attn, ln_2, mlp }) in self.h.iter().enumerate() {
            let heads = attend(layer, split(attn.c_attn.linear(&ln_1.normalized(&x)), -1).map(by_head));
            x += attn.c_proj.linear(&heads.swap_axes(-2, -3).reshape(&shape));
            x += mlp.c_proj.linear(&mlp.c_fc.linear(&ln_2.normalized(&x)).gelu_tanh());
        }
        self.ln_f.normalized(&x)
    }

    /// The mean surprise at each token of a batch of rows, given those before it.
    pub fn loss(&self, rows: &V) -> V {
        let length = rows.shape()[1] - 1;
        let positions = V::lift(iota(DType::I32, [length], 0));
        let features =
            self.features(&rows.at((.., ..length)), &positions, |_, [q, k, v]| attention(q, k, v, true));
        cross_entropy(features.matmul(self.wte.weight.t()), rows.at((.., 1..))).mean()
    }

    /// Adds some tokens to the cache from position `start` on, and gives the likeliest next one.
    pub fn next_token(&self, mut cache: Cache<V>, tokens: &V, start: &V) -> (Cache<V>, V) {
        let positions = start + iota(DType::I32, tokens.shape(), 0);
        let features = self.features(tokens, &positions, |layer, [q, k, v]| {
            let [keys, values] = &mut cache[layer];
            let corner = start * Tensor::from([0, 1, 0]);
            (*keys, *values) =
                (dynamic_update_slice(&*keys, k, &corner), dynamic_update_slice(&*values, v, &corner));
            let is_seen = iota(DType::I32, [keys.shape()[1]], 0).le(positions.expand_dims(-1));
            let scores = q.matmul(keys.swap_axes(-1, -2)) / (HEAD as f64).sqrt();
            select(is_seen, scores, f64::NEG_INFINITY).softmax(-1).matmul(&*values)
        });
        (cache, self.wte.weight.matmul(features.at(-1)).argmax(0).convert(DType::I32))
    }
}
