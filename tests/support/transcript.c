#include "support/transcript.h"

#include "base/scan.h"
#include "support/check.h"
#include "text/unicode.h"

void transcript_take(void *user, const emtri_event *event) {
    transcript *heard = user;
    const em_string text = {event->text, event->length};
    const bool ends_call = event->kind == EMTRI_EVENT_CALL_END;
    assert_true(text.length > 0 || ends_call);
    assert_int_equal(em_utf8_valid_bytes(text), text.length);
    assert_int_equal(heard->in_call, ends_call || event->kind == EMTRI_EVENT_ARGUMENTS);
    heard->events++;
    if (event->kind == EMTRI_EVENT_REASONING || event->kind == EMTRI_EVENT_TEXT) {
        em_buffer_append(event->kind == EMTRI_EVENT_TEXT ? &heard->text : &heard->reasoning, text);
        return;
    }
    em_buffer_append(&heard->calls, ends_call ? em_string_of(")") : text);
    em_buffer_append_text(&heard->calls, event->kind == EMTRI_EVENT_CALL ? "(" : "");
    heard->in_call = !ends_call;
}

bool transcript_on_event(void *user, const emtri_event *event) {
    transcript *heard = user;
    transcript_take(heard, event);
    return heard->events != heard->event_limit;
}

transcript transcript_of_parse(json_t *tools, const char *prompt_end, em_string output, size_t longest_part,
                               uint64_t *random) {
    emtri_error error;
    transcript heard = {0};
    em_parser parser;
    em_parser_start(&parser, em_split_state_after(em_string_of(prompt_end)), tools, transcript_take, &heard);
    while (output.length > 0) {
        const size_t drawn = 1 + em_random_next(random) % longest_part;
        const size_t part = EM_MIN(drawn, output.length);
        assert_ok(em_parser_push(&parser, (em_string){output.data, part}, &error));
        output = em_string_after(output, part);
    }
    assert_ok(em_parser_finish(&parser, &error));
    em_parser_free(&parser);
    return heard;
}

const char *transcript_reasoning(const transcript *heard) {
    return em_buffer_string(&heard->reasoning).data;
}

const char *transcript_text(const transcript *heard) {
    return em_buffer_string(&heard->text).data;
}

const char *transcript_calls(const transcript *heard) {
    return em_buffer_string(&heard->calls).data;
}

static void assert_same_bytes(const em_buffer *got, const em_buffer *wanted) {
    if (!em_strings_equal(em_buffer_string(got), em_buffer_string(wanted)))
        fail_msg("\"%s\" is not \"%s\"", em_buffer_string(got).data, em_buffer_string(wanted).data);
}

void assert_transcripts_equal(const transcript *got, const transcript *wanted) {
    assert_same_bytes(&got->reasoning, &wanted->reasoning);
    assert_same_bytes(&got->text, &wanted->text);
    assert_same_bytes(&got->calls, &wanted->calls);
}

void transcript_free(transcript *heard) {
    em_buffer_free(&heard->reasoning);
    em_buffer_free(&heard->text);
    em_buffer_free(&heard->calls);
    *heard = (transcript){0};
}
