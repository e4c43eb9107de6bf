#include "chat/splitter.h"

#include "base/scan.h"
#include "chat/markers.h"
#include "text/unicode.h"

#include <utf8proc.h>

typedef struct {
    em_split_state from, to;
    const char *marker;
} transition;

// Every marker that leads to text is the prefix of a tag.
static const transition transitions[] = {
    {EM_SPLIT_BEFORE_TEXT, EM_SPLIT_BEFORE_REASONING, EM_THINK_START},
    {EM_SPLIT_BEFORE_TEXT, EM_SPLIT_BEFORE_TEXT, EM_THINK_END},
    {EM_SPLIT_BEFORE_TEXT, EM_SPLIT_TEXT, EM_TAG_PREFIX},
    {EM_SPLIT_BEFORE_REASONING, EM_SPLIT_BEFORE_REASONING, EM_THINK_START},
    {EM_SPLIT_BEFORE_REASONING, EM_SPLIT_BEFORE_TEXT, EM_THINK_END},
    {EM_SPLIT_BEFORE_REASONING, EM_SPLIT_TEXT, EM_TAG_PREFIX},
    {EM_SPLIT_REASONING, EM_SPLIT_BEFORE_TEXT, EM_THINK_END},
    {EM_SPLIT_REASONING, EM_SPLIT_TEXT, EM_TAG_PREFIX},
    {EM_SPLIT_TEXT, EM_SPLIT_TEXT, EM_TAG_PREFIX},
};

em_split_state em_split_state_after(em_string prompt_end) {
    return em_string_ends_with(prompt_end, EM_THINK_START) ? EM_SPLIT_BEFORE_REASONING : EM_SPLIT_BEFORE_TEXT;
}

bool em_splitter_obeys(const em_splitter *splitter, em_string bytes) {
    for (size_t i = 0; i < EM_COUNT(transitions); i++)
        if (transitions[i].from == splitter->state && em_string_is(bytes, transitions[i].marker))
            return true;
    return false;
}

bool em_splitter_in_reasoning(const em_splitter *splitter) {
    return splitter->state == EM_SPLIT_BEFORE_REASONING || splitter->state == EM_SPLIT_REASONING;
}

static void flush(em_splitter *splitter) {
    if (splitter->ready_bytes == 0)
        return;
    const em_piece_kind kind = em_splitter_in_reasoning(splitter) ? EM_PIECE_REASONING : EM_PIECE_ANSWER;
    splitter->emit(splitter->user, kind, (em_string){splitter->ready, splitter->ready_bytes});
    splitter->ready_bytes = 0;
}

static void pass_on(em_splitter *splitter, em_string character) {
    if (splitter->ready_bytes + character.length > sizeof splitter->ready)
        flush(splitter);
    memcpy(splitter->ready + splitter->ready_bytes, character.data, character.length);
    splitter->ready_bytes += character.length;
    // White space begins neither part, so a stray newline before a marker does not put the reasoning into the text.
    if (!em_is_blank(character.data[0]) && splitter->state != EM_SPLIT_RAW)
        splitter->state = em_splitter_in_reasoning(splitter) ? EM_SPLIT_REASONING : EM_SPLIT_TEXT;
}

static void drop_held(em_splitter *splitter, size_t count) {
    splitter->held_bytes -= count;
    memmove(splitter->held, splitter->held + count, splitter->held_bytes);
}

// False if the first character needs more bytes.
static bool release_character(em_splitter *splitter, bool at_end) {
    const size_t announced = (size_t)utf8proc_utf8class[(uint8_t)splitter->held[0]];
    if (announced > splitter->held_bytes && !at_end)
        return false;
    em_string character = {splitter->held, 1};
    while (character.length < EM_MIN(announced, splitter->held_bytes) &&
           (splitter->held[character.length] & 0xC0) == 0x80)
        character.length++;
    const bool is_valid = em_utf8_valid_bytes(character) == character.length;
    pass_on(splitter, is_valid ? character : em_string_of(EM_REPLACEMENT_CHARACTER));
    drop_held(splitter, character.length);
    return true;
}

// Deals with the marker or character that the held bytes begin with. False if only more bytes can tell which it is.
static bool release_next(em_splitter *splitter, bool at_end) {
    const em_string held = {splitter->held, splitter->held_bytes};
    for (size_t i = 0; i < EM_COUNT(transitions); i++) {
        if (transitions[i].from != splitter->state)
            continue;
        const em_string marker = em_string_of(transitions[i].marker);
        if (em_string_has_prefix(held, marker)) {
            flush(splitter);
            splitter->state = transitions[i].to;
            drop_held(splitter, marker.length);
            if (splitter->state == EM_SPLIT_TEXT)
                splitter->emit(splitter->user, EM_PIECE_TAG_PREFIX, marker);
            return true;
        }
        if (!at_end && em_string_has_prefix(marker, held))
            return false;
    }
    return release_character(splitter, at_end);
}

static void release_held(em_splitter *splitter, bool at_end) {
    bool released = true;
    while (released && splitter->held_bytes > 0)
        released = release_next(splitter, at_end);
}

void em_splitter_push(em_splitter *splitter, em_string bytes) {
    for (size_t i = 0; i < bytes.length; i++) {
        splitter->held[splitter->held_bytes++] = bytes.data[i];
        release_held(splitter, false);
    }
    flush(splitter);
}

void em_splitter_finish(em_splitter *splitter) {
    release_held(splitter, true);
    flush(splitter);
}
