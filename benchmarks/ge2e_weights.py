"""Write the embedder's weights from their makers' wheel, or check the shipped ones against it.

    pip download --no-deps resemblyzer==0.1.4
    python benchmarks/ge2e_weights.py Resemblyzer-0.1.4-py3-none-any.whl [--write]

Resemblyzer is no dependency, since one of its own, webrtcvad, needs a compiler.
"""

import argparse
import hashlib
import io
import zipfile

import safetensors.torch
import torch

from mmstyle_plugins.embedders.ge2e import WEIGHTS

SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"  # of resemblyzer/pretrained.pt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    checkpoint = zipfile.ZipFile(args.wheel).read("resemblyzer/pretrained.pt")
    if hashlib.sha256(checkpoint).hexdigest() != SHA256:
        raise SystemExit(f"{args.wheel}: holds other weights than Resemblyzer 0.1.4")
    state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)["model_state"]
    weights = {name: tensor.half() for name, tensor in state.items() if name.startswith(("lstm.", "linear."))}
    if args.write:
        safetensors.torch.save_file(weights, WEIGHTS)
    torch.testing.assert_close(safetensors.torch.load_file(WEIGHTS), weights, rtol=0, atol=0)
    print(f"{WEIGHTS.name} holds the wheel's weights")


if __name__ == "__main__":
    main()
