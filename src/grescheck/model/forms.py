"""The kinds of value in a site file, with the limits that reading one enforces."""

from typing import Annotated

from msgspec import Meta

# `form` tells the file reader which spellings to accept. The patterns keep a value from becoming a directive.
Memory = Annotated[int, Meta(ge=0, extra={"form": "memory"})]
NodeList = Annotated[str, Meta(extra={"form": "nodes"})]
GresList = Annotated[str, Meta(extra={"form": "gres"})]
Keywords = Annotated[str, Meta(pattern=r"""\A[^\s\x00-\x1f\x7f"'#\\]*\Z""", extra={"form": "keywords"})]
Words = Annotated[str, Meta(extra={"form": "list"})]  # comma-separated, as somebody else chose them
Name = Annotated[str, Meta(pattern=r"\A\w[\w.+-]*\Z")]
Label = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f]+\Z")]  # a name that somebody else chose: any one line
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Weight = Annotated[int, Meta(ge=0, le=2**32)]
Positive = Annotated[int, Meta(ge=1, le=65_535)]
# These may read UNLIMITED or INFINITE, which is 0.
Limit = Annotated[int, Meta(ge=0, le=2**63 - 1, extra={"form": "limit"})]
MemoryLimit = Annotated[int, Meta(ge=0, extra={"form": "memory limit"})]
TimeLimit = Annotated[int, Meta(ge=0, le=2**32, extra={"form": "time limit"})]
