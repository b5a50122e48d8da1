"""What the installed headers declare."""

import re


def code_of(prefix, pattern):
    text = "".join(path.read_text() for path in sorted((prefix / "include").glob(pattern)))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def prototypes(prefix, pattern="gcoll*.h"):
    """Each function's declaration, on one line."""
    found = re.finditer(
        r"^\w[\w *]*?\b(gcoll_\w+)\([^;]*\)", code_of(prefix, pattern), re.MULTILINE
    )
    declared = {match[1]: " ".join(match[0].split()) for match in found}
    assert "gcoll_allreduce" in declared
    return declared


def constants(prefix, pattern="gcoll*.h"):
    names = set(re.findall(r"\bGCOLL_\w+", code_of(prefix, pattern)))
    assert "GCOLL_OK" in names
    return sorted(name for name in names if not name.endswith("_H"))
