"""Rank sentences by how near they are in meaning to a query, with the embeddings of all-MiniLM-L6-v2.

    rank.py "How do I bake bread?" "Knead the dough." "The train is late."

Needs `pip install precast "tokenizers<1" huggingface_hub`. It downloads the model, 23 MB.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import precast

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256


def embed(model: precast.Model, tokenizer: Tokenizer, sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean of its tokens' states. One compile serves every length."""
    encodings = tokenizer.encode_batch(sentences)
    ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    model = precast.load(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))
    query, *others = embed(model, tokenizer, [args.query, *args.sentences])
    for similarity, sentence in sorted(zip(np.dot(others, query), args.sentences, strict=True), reverse=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
