"""Recognises a kernel by its code, whatever it is called in this graph and whichever GPU it is on."""

import hashlib
import re

# The exported tuned.py carries this pattern too.
INCIDENTAL = r"triton_(?:poi|red|per|spl|tem|for|unk)_\w*|(?<=', index=)\d+"


def fingerprint(code: str) -> str:
    return hashlib.sha256(re.sub(INCIDENTAL, "", code).strip().encode()).hexdigest()[:24]
