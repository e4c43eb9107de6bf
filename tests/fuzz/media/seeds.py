import base64
from urllib.parse import quote

from PIL import Image

from media_files import data_url, encoded, noise

MAX_BYTES = 2048
RUNS = 15_000
WORDS = [b"data:", b";base64,", b"file://", b"%00", b"%2F", b"Exif\0\0", b"eXIf", b"tRNS", b"ANMF", b"\x21\xf9\x04"]
AS_BYTES, AS_URL = bytes([0, 9, 0, 0]), bytes([1, 9, 2, 7])


def pictures():
    picture, clear = noise(9, 7), noise(9, 7, mode="RGBA")
    for orientation, kind in enumerate(["JPEG", "PNG", "WEBP"] * 2, 3):
        exif = Image.Exif()
        exif[0x0112] = orientation
        yield encoded(picture, kind, exif=exif.tobytes())
    yield encoded(picture, "JPEG", progressive=True)
    yield encoded(picture.convert("CMYK"), "JPEG")
    yield encoded(picture.quantize(4), "PNG", transparency=1)
    yield encoded(picture.quantize(4), "GIF", transparency=1, interlace=True)
    for kind in "PNG", "WEBP", "GIF":
        yield encoded(clear, kind, lossless=True, save_all=True, append_images=[noise(9, 7, 1, "RGBA")])


def seeds():
    yield from (AS_BYTES + picture for picture in pictures())
    gif = encoded(noise(3, 2), "GIF")
    for url in data_url(gif), base64.encodebytes(gif).decode(), f"data:,{quote(gif)}", "file://a%20b/c.png":
        yield AS_URL + url.encode()
