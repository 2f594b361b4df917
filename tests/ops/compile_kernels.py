"""Compile the kernels for real GPUs without having one, and print what the code contains as JSON.

It runs as a process of its own, since Triton compiles nothing once its interpreter is on.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mmstyle.ops import kernel

CUOBJDUMP = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"


def build(function, options, dtype, arch):
    constants = {name: value for name, value in options.items() if name.isupper()}
    launch = {name: value for name, value in options.items() if name not in constants}
    signature = {}
    for name in function.arg_names:
        pointer = "*fp32" if name == "SUMS" else f"*{dtype}"
        number = "fp32" if name in ("r", "eps") else "i32"
        signature[name] = "constexpr" if name in constants else pointer if name.isupper() else number
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    source = ASTSource(function, signature, constants, aligned)
    asm = triton.compile(source, GPUTarget("cuda", arch, 32), launch).asm
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(asm["cubin"])
        file.flush()
        usage = subprocess.check_output([CUOBJDUMP, "-res-usage", file.name], text=True)
    used = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    products = re.findall(r"arith\.muli .* : (?:tensor<[\dx]+)?(i\d+)", asm["ttir"])
    assert products
    return {
        "kernel": function.__name__,
        "width": options["WIDTH"],
        "dtype": dtype,
        "arch": arch,
        "registers": used["REG"],
        "spilled_bytes": used["STACK"] + used["LOCAL"],
        "atomics": bool(re.search(r"\b(atom|red)\.", asm["ptx"])),
        "fp64": ".f64" in asm["ptx"],
        "vector_loads": "ld.global.v" in asm["ptx"],
        # The finishing kernel's one 32-bit product is a column index.
        "narrow_products": products.count("i32") > (function is kernel.finish_kernel),
    }


if __name__ == "__main__":
    builds = []
    sizes = [(40, "fp32"), (768, "bf16"), (1152, "fp16"), (4096, "fp32"), (4096, "bf16")]
    for arch, rms, chosen in [
        (80, False, sizes[3:]),
        (90, False, sizes),
        (80, True, sizes[4:]),
        (90, True, sizes[2:4]),
    ]:
        for width, dtype in chosen:
            tiling, finish = kernel.tiling(width) | {"RMS": rms}, kernel.FINISH | {"WIDTH": width, "RMS": rms}
            builds.append(build(kernel.forward_kernel, tiling, dtype, arch))
            builds.append(build(kernel.backward_kernel, tiling, dtype, arch))
            builds.append(build(kernel.finish_kernel, finish, dtype, arch))
    print(json.dumps(builds))
