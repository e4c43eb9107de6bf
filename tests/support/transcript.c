#include "support/transcript.h"

#include "base/scan.h"
#include "chat/splitter.h"
#include "support/check.h"
#include "text/unicode.h"

void transcript_take(void *user, const emtri_event *event) {
    transcript *heard = user;
    const em_string text = {event->text, event->length};
    assert_true(text.length > 0);
    assert_int_equal(em_utf8_valid_bytes(text), text.length);
    em_buffer_append(event->kind == EMTRI_EVENT_REASONING ? &heard->reasoning : &heard->text, text);
    heard->events++;
}

bool transcript_on_event(void *user, const emtri_event *event) {
    transcript *heard = user;
    transcript_take(heard, event);
    return heard->events != heard->event_limit;
}

transcript transcript_of_split(const char *prompt_end, em_string output, size_t longest_part, uint64_t *random) {
    transcript heard = {0};
    em_splitter splitter = em_splitter_start(em_string_of(prompt_end), transcript_take, &heard);
    while (output.length > 0) {
        const size_t drawn = 1 + em_random_next(random) % longest_part;
        const size_t part = EM_MIN(drawn, output.length);
        em_splitter_push(&splitter, (em_string){output.data, part});
        output = em_string_after(output, part);
    }
    em_splitter_finish(&splitter);
    return heard;
}

const char *transcript_reasoning(const transcript *heard) {
    return em_buffer_string(&heard->reasoning).data;
}

const char *transcript_text(const transcript *heard) {
    return em_buffer_string(&heard->text).data;
}

void transcript_free(transcript *heard) {
    em_buffer_free(&heard->reasoning);
    em_buffer_free(&heard->text);
}
