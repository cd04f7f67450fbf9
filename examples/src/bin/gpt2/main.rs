//! Loads distilgpt2, fine-tunes it on a text, saves it, and lets it continue a prompt.

mod model;

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::Parser;
use primula::optim::AdamW;
use primula::prelude::{Eager, Tensor, Var, compile, jit, value_and_grad};
use primula::{Structure, safetensors};
use tiktoken_rs::CoreBPE;

use crate::model::{Cache, Gpt2};

/// Each step trains on this many rows, of this many tokens and the one that follows.
const ROWS: usize = 2;
const LENGTH: usize = 128;

/// Fine-tunes a GPT-2, and generates with it.
#[derive(Parser)]
struct Options {
    /// A safetensors file, such as model.safetensors of distilbert/distilgpt2 on Hugging Face
    weights: PathBuf,
    /// A text to train on
    #[arg(long)]
    text: Option<PathBuf>,
    /// How many steps to train for
    #[arg(long, default_value_t = 20, requires = "text")]
    steps: usize,
    /// Where to save the weights after training
    #[arg(long)]
    save: Option<PathBuf>,
    /// The text to continue
    #[arg(long, default_value = "The gradient of a function is")]
    prompt: String,
    /// How many tokens to generate
    #[arg(long, default_value_t = 40)]
    tokens: usize,
    /// Generates an op at a time, in place of compiling
    #[arg(long)]
    eager: bool,
}

fn encode(tokenizer: &CoreBPE, text: &str) -> Vec<i32> {
    tokenizer.encode_ordinary(text).into_iter().map(u32::cast_signed).collect()
}

/// The state is passed by value, so each step updates it in place.
fn train(model: Gpt2<Tensor>, tokens: &[i32], steps: usize) -> anyhow::Result<Gpt2<Tensor>> {
    ensure!(
        tokens.len() > LENGTH,
        "the text has {} tokens, and training needs more than {LENGTH}",
        tokens.len()
    );
    let batch = |step: usize| {
        Tensor::from_fn([ROWS, LENGTH + 1], |at| {
            tokens[(step * ROWS + at[0]) * LENGTH % (tokens.len() - LENGTH) + at[1]]
        })
    };
    let mut state = (AdamW::new(&model, 1e-4)?, model);
    let update = compile((&state, batch(0)?), |((optimiser, model), rows)| {
        let (loss, slopes) = value_and_grad(&model, |model| model.loss(&rows));
        Ok((optimiser.step(&model, &slopes)?, loss))
    })?;
    for step in 0..steps {
        let start = Instant::now();
        let (next, loss) = update.run((state, batch(step)?))?;
        state = next;
        println!(
            "step {} of {steps}: loss {:.5} in {} ms",
            step + 1,
            loss.item::<f32>()?,
            start.elapsed().as_millis()
        );
    }
    Ok(state.1)
}

/// Takes the cache, some new tokens and the position of the first, and gives the cache and the next token.
type Decoder<'a> = &'a dyn Fn(Cache<Tensor>, Tensor, Tensor) -> primula::Result<(Cache<Tensor>, Tensor)>;

fn generate(model: &Gpt2<Tensor>, tokenizer: &CoreBPE, options: &Options) -> anyhow::Result<()> {
    let (mut new, mut position) = (encode(tokenizer, &options.prompt), 0);
    ensure!(
        !new.is_empty() && new.len().saturating_add(options.tokens) <= 1024,
        "the prompt needs a token, and there is room for 1,024 in all"
    );
    let compiled = jit(|(model, cache, tokens, start): (Gpt2<Var>, Cache<Var>, Var, Var)| {
        model.next_token(cache, &tokens, &start)
    });
    let next: Decoder<'_> = match options.eager {
        false => &|cache, tokens, start| compiled.run((model, cache, tokens, start)),
        true => &|cache, tokens, start| {
            let (model, cache, tokens, start) =
                (model, cache, tokens, start).map_leaves(|tensor| Eager::from(tensor));
            model.next_token(cache, &tokens, &start).try_map_leaves(Eager::tensor)
        },
    };

    let (mut cache, start, mut out) =
        (model.empty_cache(new.len() + options.tokens)?, Instant::now(), std::io::stdout());
    write!(out, "{}", options.prompt)?;
    for _ in 0..options.tokens {
        let token;
        (cache, token) = next(cache, new[..].into(), position.into())?;
        (position, new) = (position + new.len() as i32, token.into_vec()?);
        // A token may end in the middle of a character, so it is written as bytes.
        out.write_all(&tokenizer.decode_bytes(&[new[0].cast_unsigned()])?)?;
        out.flush()?;
    }
    Ok(writeln!(out, "\n{} tokens in {} ms", options.tokens, start.elapsed().as_millis())?)
}

fn main() -> anyhow::Result<()> {
    let (options, tokenizer) = (Options::parse(), tiktoken_rs::r50k_base()?);
    let mut model = Gpt2::load(&options.weights)?;
    if let Some(path) = &options.text {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read `{}`", path.display()))?;
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
        model = train(model, &encode(&tokenizer, &lines.join("\n")), options.steps)?;
    }
    if let Some(path) = &options.save {
        safetensors::save(path, &model)?;
    }
    generate(&model, &tokenizer, &options)
}
