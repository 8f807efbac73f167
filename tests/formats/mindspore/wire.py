"""Writes protobuf fields and Ascend files by hand, so that tests do not lean on the schema under test."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def device_file(stored, memory_format=2, host_shape=(), groups=0, data_type=1):
    """One output, float32 unless `data_type` says otherwise."""
    shape, original = (field(1, b"".join(map(varint, lengths))) for lengths in (stored.shape, host_shape))
    described = field(1, data_type) + field(2, memory_format) + field(3, shape) + field(6, stored.nbytes)
    header = field(3, described + field(7, original) + field(8, groups))
    return len(header).to_bytes(8, "little") + header + stored.tobytes()
