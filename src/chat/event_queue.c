// The writer appends to one buffer while the reader goes through the other, and they swap when that one is read.
#include "chat/event_queue.h"

#include "base/deadline.h"

#include <stdalign.h>

// Followed by the chances, the text, and from one NUL up to the next event's alignment.
typedef struct {
    size_t length;
    emtri_event_kind kind;
    uint8_t chance_count;
    bool in_text;
} packed_event;

static size_t padding_after(size_t length) {
    return alignof(packed_event) - length % alignof(packed_event);
}

void em_event_queue_init(em_event_queue *queue) {
    *queue = (em_event_queue){.lock = PTHREAD_MUTEX_INITIALIZER};
    em_deadline_condition_init(&queue->changed);
}

void em_event_queue_free(em_event_queue *queue) {
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    em_buffer_free(&queue->written);
    em_buffer_free(&queue->taken);
}

// ---- The writer ----

static void wake_and_unlock(em_event_queue *queue) {
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

bool em_event_queue_add(em_event_queue *queue, const emtri_event *event) {
    static const char zeros[alignof(packed_event)];
    const packed_event head = {event->length, event->kind, (uint8_t)event->chance_count, event->in_text};
    pthread_mutex_lock(&queue->lock);
    em_buffer *out = &queue->written;
    em_buffer_append(out, (em_string){(const char *)&head, sizeof head});
    em_buffer_append(out, (em_string){(const char *)event->chances, event->chance_count * sizeof *event->chances});
    em_buffer_append(out, (em_string){event->text, event->length});
    em_buffer_append(out, (em_string){zeros, padding_after(event->length)});
    const bool added = !out->failed;
    wake_and_unlock(queue);
    return added;
}

void em_event_queue_report_progress(em_event_queue *queue, const emtri_reply_summary *summary, int evaluated_tokens) {
    pthread_mutex_lock(&queue->lock);
    queue->summary = *summary;
    queue->unreported_progress = evaluated_tokens;
    wake_and_unlock(queue);
}

void em_event_queue_end(em_event_queue *queue, const emtri_reply_summary *summary, emtri_status status,
                        const emtri_error *error) {
    pthread_mutex_lock(&queue->lock);
    queue->summary = *summary;
    queue->ended = true;
    queue->status = status;
    queue->error = *error;
    wake_and_unlock(queue);
}

// ---- The reader ----

static const emtri_event *unpack(em_event_queue *queue) {
    const packed_event *head = (const packed_event *)(queue->taken.data + queue->read_bytes);
    const emtri_token_chance *chances = (const emtri_token_chance *)(head + 1);
    const char *text = (const char *)(chances + head->chance_count);
    queue->read_bytes = text + head->length + padding_after(head->length) - queue->taken.data;
    queue->event = (emtri_event){.kind = head->kind,
                                 .text = text,
                                 .length = head->length,
                                 .chances = chances,
                                 .chance_count = head->chance_count,
                                 .in_text = head->in_text};
    return &queue->event;
}

static const emtri_event *summary_event(em_event_queue *queue, emtri_event_kind kind) {
    queue->event_summary = queue->summary;
    queue->event = (emtri_event){
        .kind = kind, .text = "", .evaluated_tokens = queue->unreported_progress, .summary = &queue->event_summary};
    queue->unreported_progress = 0;
    queue->is_done = kind == EMTRI_EVENT_DONE;
    return &queue->event;
}

// Needs the lock. All progress comes before the first other event.
static emtri_status take_news(em_event_queue *queue, const emtri_event **event, emtri_error *error) {
    EM_TRY(em_buffer_status(&queue->written, error));
    if (queue->unreported_progress > 0) {
        *event = summary_event(queue, EMTRI_EVENT_PROGRESS);
    } else if (queue->written.length > 0) {
        const em_buffer spent = queue->taken;
        queue->taken = queue->written;
        queue->written = spent;
        queue->read_bytes = 0;
        em_buffer_clear(&queue->written);
        *event = unpack(queue);
    } else if (queue->status != EMTRI_OK) {
        return EM_FAIL(error, queue->status, "%s", queue->error.message);
    } else if (queue->ended) {
        *event = summary_event(queue, EMTRI_EVENT_DONE);
    }
    return EMTRI_OK;
}

emtri_status em_event_queue_next(em_event_queue *queue, double seconds, const emtri_event **event, emtri_error *error) {
    *event = queue->read_bytes < queue->taken.length ? unpack(queue) : NULL;
    if (*event)
        return EMTRI_OK;
    if (queue->is_done)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the stream has given its last event");
    const double deadline = emtri_seconds() + seconds;
    emtri_status status;
    pthread_mutex_lock(&queue->lock);
    do
        status = take_news(queue, event, error);
    while (status == EMTRI_OK && !*event && em_wait_until(&queue->changed, &queue->lock, deadline));
    pthread_mutex_unlock(&queue->lock);
    return status;
}
