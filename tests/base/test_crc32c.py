from asyncdata._base import crc32c


def test_the_standard_check_value_whole_and_in_parts():
    assert crc32c.value(b"123456789") == 0xE3069283
    assert crc32c.extend(0, b"123456789") == 0xE3069283
    assert crc32c.extend(crc32c.extend(crc32c.value(b"1234"), b""), b"56789") == 0xE3069283
