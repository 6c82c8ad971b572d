"""Writes a small program in each form that xlaplug reads."""

import io

import numpy as np
import pytest

from support.programs import generic_form
from xlaplug._base import jaxlib_adapter
from xlaplug._programs import hlo, jaxlib_mlir

X = np.arange(1, 5, dtype=np.float32)
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def bytecode(text):
    jaxlib_adapter.parse_mlir(text.encode()).operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def portable(text):
    return jaxlib_mlir.serialize(text.encode(), "1.12.0")


in_any_form = pytest.mark.parametrize("form", [str, generic_form, bytecode, portable])


def hlo_text(body, helpers=""):
    add = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"
    return f"HloModule m\n{add}\n{helpers}\nENTRY main {{ x = f32[4] parameter(0)\n{body} }}"


def proto(body, helpers=""):
    return hlo.from_own_text(hlo_text(body, helpers).encode())
