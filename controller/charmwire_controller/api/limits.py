"""The bound on any one request. Handlers go through its lists while every model waits."""

from google.protobuf.message import Message

from charmwire.errors import TooLarge

MAX_ENTRIES = 200_000


def check(request: Message) -> None:
    """Refuse a request whose lists and maps hold more than `MAX_ENTRIES` in all."""
    if request.ByteSize() <= MAX_ENTRIES:  # An entry takes at least a byte.
        return
    pending, count = [request], 0
    while pending:
        for field, value in pending.pop().ListFields():
            if not field.is_repeated:
                pending += [value] if field.message_type else []
                continue
            count += len(value)
            if count > MAX_ENTRIES:
                raise TooLarge(
                    f"the request holds more than {MAX_ENTRIES:,} names, keys and values; send fewer at once"
                )
            if field.message_type and not field.message_type.GetOptions().map_entry:
                pending.extend(value)
            elif field.message_type and field.message_type.fields_by_name["value"].message_type:
                pending.extend(value.values())
