//! Compresses a file, and restores it with one decoder that runs on the tape, as emitted Rust and as emitted WGSL.
//!
//! The code is range asymmetric numeral systems (rANS), on half bytes. Each has one of 17 tables of cumulative
//! frequencies, which adapts as it is used, so the decoder must match the encoder in every bit.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Parser;
use primula::Comparison::{Le, Lt};
use primula::prelude::*;
use primula_examples::targets::Compiled;

/// The frequencies of a table add up to 2 to this power.
const PRECISION: i32 = 15;
const TOTAL: i32 = 1 << PRECISION;
/// The state takes in bytes until it is at least this.
const LOW: i32 = 1 << 23;
/// A table moves 2 to minus this power of the way towards the symbol that it has just coded.
const RATE: i32 = 5;
/// The entries of a table, and also the number of tables: one for low halves after each high half, then one for those.
const ROW: i32 = 17;
/// The bytes that one call decodes. Some devices stop a shader after 65,535 turns of its loops.
const CHUNK: i32 = 512;

#[derive(Parser)]
#[command(name = "rans")]
struct Options {
    /// The file to compress and restore
    file: PathBuf,
}

/// The tables, the state, and the position in the stream.
type Coder = (Var, Var, Var);

fn decode_symbol(stream: Var, (model, state, position): Coder, table: Var) -> (Coder, Var) {
    let (row, slot) = (table * ROW, state & (TOTAL - 1));
    let is_beyond = |symbol| compare(symbol, 15, Lt) & compare(load(model, row + symbol + 1), slot, Le);
    let symbol = while_loop(0, is_beyond, |symbol| symbol + 1);
    let (start, end) = (load(model, row + symbol), load(model, row + symbol + 1));
    let state = (end - start) * (state >> PRECISION) + slot - start;
    let (state, position) = bounded_while_loop(
        2,
        (state, position),
        |(state, _)| compare(state, LOW, Lt),
        |(state, position)| (state << 8 | convert(load_u8(stream, position), DType::I32), position + 1),
    );
    let model = for_range(1, 16, model, |i, model| {
        let (entry, target) = (load(model, row + i), select(compare(i, symbol, Le), i, i + (TOTAL - 16)));
        store(model, row + i, entry + ((target - entry) >> RATE))
    });
    ((model, state, position), symbol)
}

/// From a stream and a coder to a chunk of text and the next coder.
fn decoder(stream: &Tensor) -> Result<Graph> {
    let types = [stream.ty(), Type::i32([(ROW * ROW) as usize]), Type::i32([]), Type::i32([])];
    trace(types, |[stream, model, state, position]| {
        let text = Tensor::packed(&[0; CHUNK as usize]);
        for_range(0, CHUNK, (text, (model, state, position)), |index, (text, coder)| {
            let (coder, high) = decode_symbol(stream, coder, Var::lift(constant(DType::I32, 16.0)));
            let (coder, low) = decode_symbol(stream, coder, high);
            (store_u8(text, index, high << 4 | low), coder)
        })
    })
}

fn even_model() -> Vec<i32> {
    (0..ROW * ROW).map(|entry| entry % ROW * (TOTAL / 16)).collect()
}

/// In plain Rust. Gives the stream, and the state that the decoder starts from.
fn encode(text: &[u8]) -> (Vec<u8>, i32) {
    let (mut model, mut ranges) = (even_model(), Vec::new());
    for (table, symbol) in text.iter().flat_map(|byte| [(16, byte >> 4), (byte >> 4, byte & 15)]) {
        let (row, symbol) = (&mut model[usize::from(table) * ROW as usize..], usize::from(symbol));
        ranges.push((row[symbol], row[symbol + 1] - row[symbol]));
        for (i, entry) in (1..16).zip(&mut row[1..]) {
            *entry += (if i <= symbol as i32 { i } else { i + TOTAL - 16 } - *entry) >> RATE;
        }
    }
    let (mut stream, mut state) = (Vec::new(), LOW);
    for (start, frequency) in ranges.into_iter().rev() {
        while state >= (LOW >> PRECISION << 8) * frequency {
            stream.push(state as u8);
            state >>= 8;
        }
        state = state / frequency * TOTAL + state % frequency + start;
    }
    stream.reverse();
    (stream, state)
}

fn main() -> anyhow::Result<()> {
    let file = Options::parse().file;
    let text = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let (stream, state) = encode(&text);
    println!("{} bytes become {}", text.len(), stream.len() + size_of_val(&state));

    let stream = Tensor::packed(&stream);
    let graph = decoder(&stream)?;
    let restore = |name: &str, run: &dyn Fn(&[&Tensor]) -> anyhow::Result<Vec<Tensor>>| {
        let (mut restored, mut coder) =
            (Vec::new(), vec![even_model().into(), Tensor::scalar(state), Tensor::scalar(0)]);
        while restored.len() < text.len() {
            coder = run(&[&stream, &coder[0], &coder[1], &coder[2]])?;
            restored.extend(coder.remove(0).as_slice::<u32>()?.iter().flat_map(|word| word.to_le_bytes()));
        }
        ensure!(restored[..text.len()] == text, "{name} gives other bytes");
        println!("{name} restores every byte");
        Ok(())
    };

    let tape = graph.compile()?;
    restore("the tape", &|inputs| Ok(tape.run(inputs)?))?;
    let compiled = Compiled::new([&graph])?;
    restore("emitted Rust", &|inputs| compiled.run(&graph, inputs))?;
    #[cfg(feature = "wgsl")]
    {
        let gpu = primula_examples::targets::Gpu::new()?;
        restore("emitted WGSL", &|inputs| gpu.run(&graph, inputs))?;
    }
    Ok(())
}
