import re


def split_advice(text: str, fallback: str) -> tuple[str, str]:
    """Our own errors end with the next step. A plugin's status has none."""
    parts = re.split(r"(?<=\.) +(?=[A-Z])|\n", text.strip())
    if len(parts) == 1 or re.match(r"PJRT_\w+ failed", text) or "\nOptions sent" in text:
        return text.strip(), fallback
    return text.strip().removesuffix(parts[-1]).rstrip(), parts[-1]
