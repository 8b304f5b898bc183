"""Splits log lines into hashed tokens. Trained detectors store these hashes, so they must not change."""

import numpy as np

from idscore.jit.cache import compile_kernel

_FNV_BASIS, _FNV_PRIME = 0x811C9DC5, 0x01000193
_SPACE, _PERCENT, _ZERO, _NINE = b" %09"
_NUMERIC_TOKEN_HASH = (_FNV_BASIS ^ _ZERO) * _FNV_PRIME & 0xFFFFFFFF
# Lookup tables, indexed by byte value.
_LOWERCASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_IS_WORD_BYTE = np.array([byte > 127 or chr(byte).isalnum() or chr(byte) == "_" for byte in range(256)])
_HEX_VALUES = np.array([b"0123456789abcdef".find(byte) for byte in _LOWERCASE])


@compile_kernel
def hash_tokens(line_offsets: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tokenize the lines that `line_offsets` (lines + 1,) delimits in the bytes `data`.

    URL escapes are decoded and ASCII case is folded. Each punctuation byte is a token, and a token that
    contains a digit is hashed as "0".

    Return the token offsets (lines + 1,), the 32-bit FNV-1a hashes (tokens,), and the number of distinct
    tokens in each line (lines,).
    """
    hashes = np.empty(line_offsets[-1] - line_offsets[0], np.uint32)
    token_offsets = np.zeros(len(line_offsets), np.int64)
    distinct_counts = np.zeros(len(line_offsets) - 1, np.int64)
    token_count = 0
    for line_index in range(len(distinct_counts)):
        offset, end = line_offsets[line_index], line_offsets[line_index + 1]
        is_in_word, has_digit, token_hash = False, False, 0
        while offset < end:
            byte = int(data[offset])
            if byte == _PERCENT and offset + 2 < end:
                high_nibble, low_nibble = _HEX_VALUES[data[offset + 1]], _HEX_VALUES[data[offset + 2]]
                if min(high_nibble, low_nibble) >= 0:
                    byte = high_nibble * 16 + low_nibble
                    offset += 2
            offset += 1
            is_continuation, is_in_word = is_in_word and _IS_WORD_BYTE[byte], _IS_WORD_BYTE[byte]
            if byte == _SPACE:
                continue
            if not is_continuation:
                has_digit, token_hash, token_count = False, _FNV_BASIS, token_count + 1
            has_digit |= _ZERO <= byte <= _NINE
            token_hash = (token_hash ^ _LOWERCASE[byte]) * _FNV_PRIME & 0xFFFFFFFF
            hashes[token_count - 1] = _NUMERIC_TOKEN_HASH if has_digit else token_hash
        token_offsets[line_index + 1] = token_count
        distinct_counts[line_index] = len(set(hashes[token_offsets[line_index] : token_count]))
    return token_offsets, hashes[:token_count], distinct_counts
