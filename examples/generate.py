"""Continue a text with a decoder, whose key/value cache stays in a session and grows in place.

    generate.py smollm2.onnx tokenizer.json "The capital of France is"

The model has the names that Hugging Face's exporter gives: `input_ids`, `logits`, and a `present.*`
for each `past_key_values.*`, of shape [batch, heads, length, width].
Needs `pip install precast "tokenizers<1"`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import precast

PAST, PRESENT = "past_key_values", "present"


def generate(model: precast.Model, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest token at each of `count` steps."""
    caches = [port for port in model.inputs if port.name.startswith(PAST)]
    session = model.session()
    session.feed_back({port.name.replace(PAST, PRESENT): port.name for port in caches}, len(prompt) + count)

    # Only the first run is given the caches, which are empty.
    inputs = {p.name: np.zeros((1, int(p.shape[1]), 0, int(p.shape[3])), p.dtype) for p in caches}
    new, cached = prompt, 0
    for _ in range(count):
        length = cached + len(new)
        known = {"input_ids": new, "position_ids": range(cached, length), "attention_mask": [1] * length}
        inputs |= {p.name: np.array([known[p.name]], p.dtype) for p in model.inputs if p.name in known}
        token = int(session.run(inputs)["logits"][0, -1].argmax())
        yield token
        inputs, new, cached = {}, [token], length


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="a model or an artifact")
    parser.add_argument("tokenizer", help="its tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add, at most")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(args.tokenizer)
    ends = {tokenizer.token_to_id(end) for end in ("<|endoftext|>", "<|im_end|>", "</s>")}
    tokens, shown = tokenizer.encode(args.prompt).ids, ""
    for token in generate(precast.load(args.model), tokens.copy(), args.tokens):
        if token in ends:
            break
        tokens.append(token)
        # A token may hold only the first bytes of a character.
        text = tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()


if __name__ == "__main__":
    main()
