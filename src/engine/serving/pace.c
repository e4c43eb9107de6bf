#include "engine/serving/pace.h"

#include "base/util.h"

// A batch reads each expert that any row chose, so below these sizes fewer rows save little time.
enum { LEAST_CHUNK_ROWS = 16, LEAST_SPAN_ROWS = 256 };
// On a slow machine, prompts get this many times the time of the streams.
enum { PAUSE_STEPS = 3 };

double em_pace_pause_seconds(const em_pace *pace) {
    return EM_MAX(pace->least_pause_seconds, PAUSE_STEPS * pace->decode_seconds);
}

static int rows_in_pause(const em_pace *pace, double row_seconds, int least) {
    const double fitting = row_seconds > 0 ? em_pace_pause_seconds(pace) / row_seconds : 0;
    const double rows = EM_MAX(fitting, least);
    return (int)EM_MIN(rows, pace->step_rows);
}

int em_pace_chunk_rows(const em_pace *pace) {
    return rows_in_pause(pace, pace->chunk_row_seconds, LEAST_CHUNK_ROWS);
}

int em_pace_span_rows(const em_pace *pace) {
    return rows_in_pause(pace, pace->span_row_seconds, LEAST_SPAN_ROWS);
}

static void blend(double *average, double latest, double weight) {
    *average = *average > 0 ? *average + weight * (latest - *average) : latest;
}

// The whole step is charged to its prompt rows. A small chunk so looks dear, and chunks approach their size from below.
void em_pace_note_step(em_pace *pace, int prompt_rows, double seconds) {
    if (prompt_rows > 0)
        pace->chunk_row_seconds = seconds / prompt_rows;
    else
        blend(&pace->decode_seconds, seconds, 0.25);
}

void em_pace_note_span_layer(em_pace *pace, int rows, double seconds) {
    blend(&pace->span_row_seconds, seconds / rows, 0.125);
}
