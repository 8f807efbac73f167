"""The parts of MindSpore's graph and Ascend's dump messages that Dumpscope reads, described without protoc."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Each field is `number:name:type`, with `*` when it repeats. Text is bytes, since a file may hold any.
_SCHEMA = {
    "Model": "4:graph:Graph",
    "Graph": "1:nodes:Node* 3:parameters:Named* 5:constants:Constant*",
    "Node": "1:inputs:Input* 2:name:bytes 3:op_type:bytes 4:scope:bytes 8:full_name:bytes 9:source:bytes",
    "Input": "1:name:bytes 2:control:int32",
    "Named": "1:name:bytes",
    "Constant": "1:key:bytes 2:value:Value 3:full_name:bytes",
    "Value": "1:dtype:int32 2:flag:bool 3:signed:int64 4:unsigned:uint64 5:single:float 6:double:double 7:text:bytes "
    "18:items:Value*",
    "DumpData": "3:outputs:Output* 4:inputs:OpInput* 5:buffers:Extra* 6:op_name:bytes 8:spaces:Extra*",
    "Output": "1:data_type:int32 2:format:int32 3:shape:Shape 6:size:uint64 7:original_shape:Shape 8:sub_format:int32",
    "OpInput": "1:data_type:int32 2:format:int32 3:shape:Shape 5:size:uint64 6:original_shape:Shape 7:sub_format:int32",
    "Extra": "3:size:uint64",
    "Shape": "1:lengths:uint64*",
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="dumpscope.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in (field.split(":") for field in fields.split()):
            label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in _SCHEMA:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _message_classes()
Model = _CLASSES["Model"]
Graph = _CLASSES["Graph"]
DumpData = _CLASSES["DumpData"]
