"""A second schema for an event's bytes, which gives its tags and its scalars as two lists.

It declares the repeated `Summary.value` as a single message with repeated fields. Protobuf merges
all the values into that one, so reading them makes no Python object for each.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


@cache
def event_columns() -> Any:
    """The message class, in a pool of its own."""
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto", syntax="proto3")
    values = file.message_type.add(name="Values").field
    values.add(name="tag", number=1, type=_Field.TYPE_STRING, label=_Field.LABEL_REPEATED)
    values.add(name="simple_value", number=2, type=_Field.TYPE_FLOAT, label=_Field.LABEL_REPEATED)
    summary = file.message_type.add(name="Summary").field
    summary.add(name="value", number=1, type=_Field.TYPE_MESSAGE, type_name=".Values")
    event = file.message_type.add(name="Event").field
    event.add(name="wall_time", number=1, type=_Field.TYPE_DOUBLE)
    event.add(name="step", number=2, type=_Field.TYPE_INT64)
    event.add(name="summary", number=5, type=_Field.TYPE_MESSAGE, type_name=".Summary")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
