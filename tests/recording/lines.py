"""Recordings as lines of text, written from the manual and not by the product's code."""

from zlib import crc32


def entries(path):
    header, *lines = path.read_text().splitlines()
    return header, [line[12:-1] for line in lines]


def write(path, header, lines):
    checksum, text = 0, header + "\n"
    for line in lines:
        checksum = crc32(line.encode(), checksum)
        text += f'["{checksum:08x}",{line}]\n'
    path.write_text(text)
