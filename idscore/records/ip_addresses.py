"""Compiled formatting and parsing of IP addresses: dotted IPv4, and IPv6 in RFC 5952 canonical form."""

import numpy as np

from idscore.jit.primitives import compile_helper, compile_inline

MAX_ADDRESS_LENGTH = 39
COLON, DOT, ZERO, LETTER_A = b":.0a"
_HEX_DIGIT_VALUES = np.array(["0123456789abcdef".find(chr(code).lower()) for code in range(256)], np.int8)


@compile_helper
def format_address(buffer: np.ndarray, offset: int, version: int, high: int, low: int) -> int:
    """Write an address as ASCII at `buffer[offset]`, and return the end offset.

    `version` is 4 or 6. `high` and `low` are the 64-bit halves of the address; an IPv4 address is in `low`.
    """
    if version == 4:
        return _format_ipv4(buffer, offset, low)
    is_mapped = high == 0 and low >> 32 == 0xFFFF
    zero_run_start, zero_run_end, run_start = 0, 0, 0
    for i in range(8):
        if _get_ipv6_group(high, low, i):
            run_start = i + 1
        elif i + 1 - run_start > max(1, zero_run_end - zero_run_start):
            zero_run_start, zero_run_end = run_start, i + 1
    for i in range(8):
        is_in_zero_run = zero_run_start <= i < zero_run_end
        if (is_in_zero_run and i == zero_run_start) or (not is_in_zero_run and i):
            buffer[offset], offset = COLON, offset + 1
        if is_mapped and i == 6:
            return _format_ipv4(buffer, offset, low)
        if not is_in_zero_run:
            offset = _format_hex_group(buffer, offset, _get_ipv6_group(high, low, i))
    if zero_run_end == 8:
        buffer[offset], offset = COLON, offset + 1
    return offset


@compile_inline
def _get_ipv6_group(high: int, low: int, index: int) -> int:
    return (high if index < 4 else low) >> (48 - 16 * (index & 3)) & 0xFFFF


@compile_inline
def _format_hex_group(buffer: np.ndarray, offset: int, group: int) -> int:
    for shift in range(12, -1, -4):
        if group >> shift or shift == 0:
            digit = group >> shift & 15
            buffer[offset], offset = (ZERO + digit if digit < 10 else LETTER_A + digit - 10), offset + 1
    return offset


@compile_helper
def _format_ipv4(buffer: np.ndarray, offset: int, address: int) -> int:
    for shift in range(24, -1, -8):
        byte = address >> shift & 255
        if byte >= 100:
            buffer[offset], offset = ZERO + byte // 100, offset + 1
        if byte >= 10:
            buffer[offset], offset = ZERO + byte // 10 % 10, offset + 1
        buffer[offset], offset = ZERO + byte % 10, offset + 1
        if shift:
            buffer[offset], offset = DOT, offset + 1
    return offset


@compile_helper
def parse_address(string: np.ndarray, address: np.ndarray) -> int:
    """Parse the ASCII address in `string`, canonical or not, into the 16-byte array `address`.

    Return the address width in bytes (4 or 16), or 0 if `string` is not an IP address.
    """
    if _parse_ipv4(string, address):
        return 4
    offset, byte_count, zero_run_start = 0, 0, -1
    if len(string) >= 2 and string[0] == COLON and string[1] == COLON:
        offset, zero_run_start = 2, 0
    while offset < len(string):
        if byte_count <= 12 and _parse_ipv4(string[offset:], address[byte_count:]):
            byte_count += 4
            break
        start, group = offset, 0
        while offset < min(len(string), start + 4) and _HEX_DIGIT_VALUES[string[offset]] >= 0:
            group, offset = group << 4 | _HEX_DIGIT_VALUES[string[offset]], offset + 1
        if (
            offset == start
            or byte_count == 16
            or (offset < len(string) and (string[offset] != COLON or offset + 1 == len(string)))
        ):
            return 0
        address[byte_count], address[byte_count + 1] = group >> 8, group & 255
        offset, byte_count = offset + 1, byte_count + 2
        if offset < len(string) and string[offset] == COLON and zero_run_start < 0:
            offset, zero_run_start = offset + 1, byte_count
    if (byte_count == 16) == (zero_run_start >= 0):
        return 0
    zero_count = 16 - byte_count
    for i in range(15, zero_run_start - 1 if zero_count else 15, -1):
        address[i] = address[i - zero_count] if i - zero_count >= zero_run_start else 0
    return 16


@compile_helper
def _parse_ipv4(string: np.ndarray, address: np.ndarray) -> bool:
    octet_index, value, digit_count = 0, 0, 0
    for character in string:
        if character == DOT and digit_count and octet_index < 3:
            octet_index, value, digit_count = octet_index + 1, 0, 0
            continue
        value, digit_count = 10 * value + int(_HEX_DIGIT_VALUES[character]), digit_count + 1
        if not 0 <= _HEX_DIGIT_VALUES[character] < 10 or value > 255 or digit_count > 3:
            return False
        address[octet_index] = value
    return octet_index == 3 and digit_count > 0
