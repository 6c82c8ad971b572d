"""Writes HLO whose arguments are an array `x` and a size `n`."""

import numpy as np

X = np.arange(1, 5, dtype=np.float32)
HLO_SET = "d = f32[<=4] set-dimension-size(x, n), dimensions={0}"


def hlo(body, header="", before=""):
    parameters = "x = f32[4] parameter(0)\nn = s32[] parameter(1)"
    return f"HloModule m{header}\n{before}\nENTRY main {{\n{parameters}\n{body}\n}}"
