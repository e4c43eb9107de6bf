// A GGUF header on the heap, where the sanitizer sees any read past its end.
#include "format/gguf.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    emtri_error error = {0};
    em_gguf gguf = {0};
    if (fuzz_accepted(em_gguf_parse(&gguf, "input", (em_string){(const char *)data, size}, size, &error), &error) &&
        fuzz_accepted(em_gguf_check_tensors(&gguf, &error), &error)) {
        for (size_t i = 0; i < gguf.tensor_count; i++)
            REQUIRE(gguf.data_offset + gguf.tensors[i].offset + gguf.tensors[i].bytes <= size);
    }
    em_gguf_close(&gguf);
    return 0;
}
