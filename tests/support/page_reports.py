"""Reports for the tests of the HTML page. `text` is put into every field that holds a string."""


def step(error, operation="stablehlo.add", text=""):
    location = f"train.py:12{text}"
    return {"operation": operation, "dtype": f"float32{text}", "location": location, "error": error}


def diff_report(steps=(), text="", **changes):
    sine, dtype = f"stablehlo.sine{text}", f"float32{text}"
    culprit = {
        "operation": sine,
        "operations": [sine, f"stablehlo.add{text}"],
        "dtype": dtype,
        "kind": "wrong",
        "message": f"Result 0 is 0.5 where the reference has 0.25.{text}",
        "location": f"train.py:12{text}",
        "program": f"jit_step{text}",
        "call": 3,
        "text": f"%0 = stablehlo.sine %arg0 : tensor<4xf32>\nreturn %0 : tensor<4xf32>{text}",
        "reproducer": f"found/sine{text}",
    }
    return {
        "agree": False,
        "source": f"recording{text}",
        "plugin": f"acme{text}",
        "reference": f"jaxlib{text}",
        "calls": {"compared": 1200, "disagreed": 2},
        "culprits": [culprit],
        "operators": [
            {"operation": "stablehlo.add", "dtype": "int16", "verdict": "pass"},
            {"operation": "stablehlo.add", "dtype": "int8", "verdict": "unsupported"},
            {"operation": sine, "dtype": dtype, "verdict": "fail"},
        ],
        "programs": [
            {"name": f"jit_init{text}", "calls": 1, "disagreed": 0, "steps": []},
            {"name": f"jit_step{text}", "calls": 1199, "disagreed": 2, "steps": list(steps)},
        ],
        "unchecked": [f"The reference cannot run call 7.{text}"],
        "notes": [f"The recording reached its size limit.{text}"],
        **changes,
    }


def operator(operation, dtype, verdict, text="", known=None):
    return {
        "operation": operation + text,
        "dtype": dtype + text,
        "verdict": verdict,
        "kind": {"pass": None, "fail": "wrong", "unsupported": "refused"}[verdict],
        "operations": [operation + text],
        "message": f"What happened to {operation}.{text}",
        "cases": [f"case_of_{operation}{text}"],
        "text": f"%0 = {operation} %arg0{text}",
        "reproducer": None,
        "known": known,
    }


def check_report(text="", **changes):
    return {
        "plugin": f"acme{text}",
        "reference": f"jaxlib{text}",
        "jax": f"0.10.2{text}",
        "seed": 0,
        "cases": {"run": 1500, "total": 7000},
        "operators": [
            operator("stablehlo.abs", "float32", "pass", text),
            operator("stablehlo.fft", "complex64", "unsupported", text),
            operator("stablehlo.sine", "float32", "fail", text),
            operator("stablehlo.tan", "float32", "fail", text, known=f"It is slow to mend.{text}"),
        ],
        "unchecked": [f"JAX cannot lower a case.{text}"],
        "changes": None,
        "passed": False,
        **changes,
    }
