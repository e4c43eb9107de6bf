MAX_BYTES = 400
RUNS = 4000
SPELLINGS = ["Ġ", "Ċ", "ï¿½", "\n+", "\n3", "\n\n"]
TEXTS = [
    "'s",
    "'LL",
    "\r\n",
    "[e~[",
    "<filename>",
    "\u0301",
    "\u0323",
    "\u0338",
    "\u1100",
    "\u1161",
    "\u11a7",
    "語",
    "É",
]
WORDS = [word.encode() for word in SPELLINGS + TEXTS]


def seeds():
    yield b"+x y\n+y x\n+xy xy\n+xyxy xyxy\n+yx y\nx y\n\nxyxyxyxy yxyxy xyxyxyxy"
    yield b"3<a>\n4<a>b\n5pad\n6q\n2\n1ab\n\n<a>b<a>\xcc\xb8 abc[e~["
    yield "+Ġ Ġ\n+Ã ©\n\nHe's  THEY'LL e\u0301\u0323 1234 语言!\r\n\t/ _x".encode()
