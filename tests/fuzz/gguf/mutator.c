// A size stands in a key and in many shapes, so changing it in one place only ever meets a refusal.
#include "base/util.h"
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

// Smaller numbers are also the lengths of names.
enum { LEAST_SIZE = 48, LARGEST_SIZE = 1 << 16 };

static uint32_t word_at(const uint8_t *data) {
    uint32_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

static void change_a_size(uint8_t *data, size_t size, uint64_t *random) {
    size_t at = em_random_next(random) % size;
    while (at + sizeof(uint32_t) <= size &&
           (!data[at] || word_at(data + at) < LEAST_SIZE || word_at(data + at) > LARGEST_SIZE))
        at++;
    if (at + sizeof(uint32_t) > size)
        return;
    const uint32_t old = word_at(data + at);
    const uint32_t unit = 1U << em_random_next(random) % 9;
    const uint32_t changed = unit * (uint32_t)(1 + em_random_next(random) % 17);
    for (at = 0; at + sizeof old <= size; at++)
        if (word_at(data + at) == old)
            memcpy(data + at, &changed, sizeof changed);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    uint64_t random = seed;
    if (size == 0 || em_random_next(&random) % 8 != 0)
        return LLVMFuzzerMutate(data, size, most);
    change_a_size(data, size, &random);
    return size;
}
