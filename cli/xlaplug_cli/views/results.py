from collections.abc import Mapping
from typing import Any


def show_results(report: Mapping[str, Any]) -> None:
    if not (outputs := report["outputs"]):
        print("The program ran and has no results.")
    for index, output in enumerate(outputs):
        name = f" ({output['name']})" if "name" in output else ""
        heading = f"output {index}{name}: {output['dtype']}[{','.join(map(str, output['shape']))}]"
        print(f"{heading} saved to {output['file']}" if "file" in output else heading)
        if "text" in output:
            print(output["text"])
