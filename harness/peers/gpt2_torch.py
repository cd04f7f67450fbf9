"""The example `gpt2` in PyTorch, with the same batches and the same output. It needs `transformers`."""

import argparse
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROWS, LENGTH = 2, 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a copy of distilbert/distilgpt2")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--prompt", default="The gradient of a function is")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(options.folder)
    model = AutoModelForCausalLM.from_pretrained(options.folder).eval()

    if options.text:
        tokens = torch.tensor(tokenizer.encode("\n".join(options.text.read_text(encoding="utf-8-sig").splitlines())))
        optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        for step in range(options.steps):
            start = time.perf_counter()
            firsts = [(step * ROWS + row) * LENGTH % (len(tokens) - LENGTH) for row in range(ROWS)]
            rows = torch.stack([tokens[first : first + LENGTH + 1] for first in firsts])
            logits = model(rows[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
            del logits
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            milliseconds = round(1000 * (time.perf_counter() - start))
            print(f"step {step + 1} of {options.steps}: loss {loss.item():.5f} in {milliseconds} ms")

    new, cache, text, start = torch.tensor([tokenizer.encode(options.prompt)]), None, [], time.perf_counter()
    with torch.inference_mode():
        for _ in range(options.tokens):
            result = model(new, past_key_values=cache, logits_to_keep=1)
            new, cache = result.logits.argmax(-1), result.past_key_values
            text.append(new.item())
    print(f"{options.prompt}{tokenizer.decode(text)}")
    print(f"{options.tokens} tokens in {round(1000 * (time.perf_counter() - start))} ms")


if __name__ == "__main__":
    main()
