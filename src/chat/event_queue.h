// Carries a reply's events from the thread that makes them to the one that reads them. The writer never waits for the
// reader, and the queue holds no more than the reply itself.
#pragma once

#include "base/buffer.h"

#include <pthread.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    em_buffer written; // packed events
    emtri_reply_summary summary;
    int unreported_progress; // only the latest is kept
    bool ended;
    emtri_status status;
    emtri_error error;

    // The reader's own:
    em_buffer taken;
    size_t read_bytes;
    emtri_event event;
    emtri_reply_summary event_summary;
    bool is_done;
} em_event_queue;

void em_event_queue_init(em_event_queue *queue);
void em_event_queue_free(em_event_queue *queue);

// Copies an event that has no summary. False if memory runs out.
bool em_event_queue_add(em_event_queue *queue, const emtri_event *event);
void em_event_queue_report_progress(em_event_queue *queue, const emtri_reply_summary *summary, int evaluated_tokens);
// After the other events the reader gets DONE, or the failure.
void em_event_queue_end(em_event_queue *queue, const emtri_reply_summary *summary, emtri_status status,
                        const emtri_error *error);

// As emtri_stream_next.
emtri_status em_event_queue_next(em_event_queue *queue, double seconds, const emtri_event **event, emtri_error *error);
