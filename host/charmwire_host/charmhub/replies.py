"""Reading a store's JSON, in which any value may be absent or of another type than expected."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Reply:
    """A part of a reply. Whatever is absent or of the wrong type reads as empty."""

    value: object = None

    def __getitem__(self, key: str) -> "Reply":
        return Reply(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    def elements(self) -> list["Reply"]:
        return [Reply(each) for each in self.value] if isinstance(self.value, list) else []

    def text(self) -> str:
        # JSON can spell half of a surrogate pair, which no file, message or terminal takes.
        return self.value.encode(errors="replace").decode() if isinstance(self.value, str) else ""

    def count(self) -> int | None:
        return self.value if type(self.value) is int and 0 <= self.value < 2**32 else None
