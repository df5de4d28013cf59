"""Recognises a kernel by its code, whatever it is called in this graph and whichever GPU it is on."""

import hashlib
import re

# Besides the name and the device's index, Inductor writes its cache and autotuning options into each kernel's source.
# The exported tuned.py carries this pattern too.
INCIDENTAL = (
    r"triton_(?:poi|red|per|spl|tem|for|unk)_\w*|(?<=', index=)\d+"
    r"|, '(?:autotune_(?:local_cache|remote_cache|pointwise)|force_disable_caches"
    r"|max_autotune\w*|coordinate_descent_\w+|store_cubin)': \w+"
)


def fingerprint(code: str) -> str:
    return hashlib.sha256(re.sub(INCIDENTAL, "", code).strip().encode()).hexdigest()[:24]
