// How much of a prompt to take between two tokens of the streams, from the times of earlier batches.
#pragma once

// Set the first two, and zero the rest.
typedef struct {
    int step_rows;
    double least_pause_seconds;
    double decode_seconds;    // a step with no prompt in it
    double chunk_row_seconds; // a prompt's row in a step
    double span_row_seconds;  // a row in one layer of a span
} em_pace;

// How long prompts may hold the streams up at a time.
double em_pace_pause_seconds(const em_pace *pace);
// How many prompt rows a step can carry in that time.
int em_pace_chunk_rows(const em_pace *pace);
// How many rows a span may have for one of its layers to fit in that time.
int em_pace_span_rows(const em_pace *pace);

void em_pace_note_step(em_pace *pace, int prompt_rows, double seconds);
void em_pace_note_span_layer(em_pace *pace, int rows, double seconds);
