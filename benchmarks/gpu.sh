#!/usr/bin/env bash
# The doctor and the GPU tests, then the kernel and step benchmarks. All that they print goes to benchmarks/out too.
# Its flags go to kernel.py: with no GPU, check it with  TRITON_INTERPRET=1 benchmarks/gpu.sh --tiny
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python="${PYTHON:-python}"
mkdir -p benchmarks/out
status=0 # one failure must not hide what the other parts would show
"$python" -m mmstyle doctor | tee benchmarks/out/doctor.txt || status=1
"$python" -m pytest -q -m "" tests/ops tests/training/test_{devices,recipes_on_devices}.py \
  -k "not sm80 and not rank and not stand_in" | tee benchmarks/out/tests.txt || status=1
"$python" benchmarks/kernel.py "$@" || status=1
exit $status
