"""Several files as one input of a fuzzer, as file_bundle.h reads it."""


def bundle(files):
    return b"".join(b"\n@@%s\n%s" % (name.encode(), data) for name, data in files.items())
