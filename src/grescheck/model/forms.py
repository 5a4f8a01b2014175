"""The kinds of value in a site file, with the limits that reading one enforces."""

from typing import Annotated

from msgspec import Meta

# `form` tells the file reader which spellings to accept. The patterns keep a value from becoming a directive.
Memory = Annotated[int, Meta(ge=0, extra={"form": "memory"})]
NodeList = Annotated[str, Meta(extra={"form": "nodes"})]
GresList = Annotated[str, Meta(extra={"form": "gres"})]
Keywords = Annotated[str, Meta(pattern=r"\A[\w/,:.=+-]*\Z", extra={"form": "keywords"})]
Name = Annotated[str, Meta(pattern=r"\A\w[\w.+-]*\Z")]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Positive = Annotated[int, Meta(ge=1, le=4096)]
