#include "media/ffmpeg.h"

#include "base/child.h"
#include "base/util.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WATCH_MILLISECONDS = 50,
    SURVEY_SECONDS = 300,
    // Decoding may take a minute, and so many times the clip's length, but no more than the last.
    DECODE_SECONDS = 60,
    DECODE_SLOWDOWN = 10,
    MAX_DECODE_SECONDS = 1800,
    ENDING_US = 250000,
    DISCARDED_PACKET = 4, // ffmpeg's flag for what an edit has cut away
};

static const double max_clip_us = 1e15;

// Playlists, lists to join and picture sequences are not among the formats.
// clang-format off
#define READ_INPUT                                                                                                     \
    "ffmpeg", "-nostdin", "-loglevel", "error",                                                                        \
    "-protocol_whitelist", "file",                                                                                     \
    "-format_whitelist", "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,ivf,h264,hevc,yuv4mpegpipe,gif,apng",       \
    "-max_pixels", "67108864",                                                                                         \
    "-i", "file:/proc/self/fd/0",                                                                                      \
    "-map", "0:V:0"
// clang-format on

// ---- One run of ffmpeg ----

typedef struct {
    em_child child;
    FILE *output;
    const emtri_observer *observer;
    double fraction;
    int limit_seconds;
    double deadline;
    emtri_status status; // why the output was ended early
    emtri_error *error;
} ffmpeg_run;

static ssize_t read_output(void *user, char *out, size_t capacity) {
    ffmpeg_run *run = user;
    ssize_t length = -1;
    while (length < 0 && run->status == EMTRI_OK) {
        if (!em_progress(run->observer, EMTRI_STAGE_EVALUATE, run->fraction))
            run->status = EM_FAIL(run->error, EMTRI_INTERRUPTED, "interrupted");
        else if (emtri_seconds() > run->deadline)
            run->status = EM_FAIL(run->error, EMTRI_ERROR_FILE, "ffmpeg is past its limit of %d s; use a shorter clip",
                                  run->limit_seconds);
        else
            length = em_child_read(&run->child, out, capacity, WATCH_MILLISECONDS);
    }
    return length;
}

static emtri_status start(ffmpeg_run *run, const char *const *arguments, int descriptor) {
    run->deadline = emtri_seconds() + run->limit_seconds;
    const emtri_status status = em_child_start(&run->child, arguments, descriptor, run->error);
    if (status == EMTRI_ERROR_FILE)
        return EM_FAIL(run->error, status, "video needs the program ffmpeg, which is not on the PATH; install it");
    EM_TRY(status);
    run->output = fopencookie(run, "r", (cookie_io_functions_t){.read = read_output});
    return run->output ? EMTRI_OK : EM_OUT_OF_MEMORY(run->error);
}

static void stop(ffmpeg_run *run) {
    if (run->output)
        fclose(run->output);
    em_child_close(&run->child);
}

// The log's last line, without the part's address or the input's name before it.
static const char *last_words(char *log) {
    size_t length = strlen(log);
    while (length > 0 && log[length - 1] == '\n')
        log[--length] = '\0';
    const char *line = strrchr(log, '\n');
    line = line ? line + 1 : log;
    for (const char *end; line[0] == '[' && (end = strstr(line, "] "));)
        line = end + 2;
    const char *name_end = strstr(line, "fd/0: ");
    return name_end ? name_end + strlen("fd/0: ") : line;
}

// Once the output has ended. Sound files make ffmpeg log errors too, so only the causes named here count without a
// failing exit.
static emtri_status judge_ending(ffmpeg_run *run) {
    static const struct {
        const char *logged, *meaning;
    } causes[] = {
        {"ended prematurely", "the video is cut off"},
        {"partial file", "the video is cut off"},
        {"moov atom not found", "the video is cut off or damaged: it has no index"},
        {"not on whitelist", "this is no video in a format that Emtri reads, such as MP4, MOV, Matroska or WebM"},
        {"matches no streams", "the file holds no video"},
        {"Unrecognized option", "video needs ffmpeg 5.1 or later, and the one on the PATH is older; update it"},
        {"exceeds specified max pixel", "the video's frames are past the limit of 8192 x 8192 pixels"},
    };
    EM_TRY(run->status);
    const bool succeeded = em_child_succeeds(&run->child);
    char log[4096];
    em_child_read_log(&run->child, log, sizeof log);
    for (size_t i = 0; i < EM_COUNT(causes); i++)
        if (strstr(log, causes[i].logged))
            return EM_FAIL(run->error, EMTRI_ERROR_FILE, "%s", causes[i].meaning);
    if (succeeded)
        return EMTRI_OK;
    return EM_FAIL(run->error, EMTRI_ERROR_FILE, "the file is damaged or no video (ffmpeg: %s)", last_words(log));
}

// ---- The survey: a line for each packet, after a header ----

typedef struct {
    em_clip *clip;
    double tick_us;
} clip_survey;

static void count_packet(clip_survey *survey, const char *line, int64_t ticks) {
    const char *flags = strstr(line, "F=");
    if (flags && (strtol(flags + strlen("F="), NULL, 16) & DISCARDED_PACKET))
        return;
    em_clip *clip = survey->clip;
    const int64_t time_us = llround(fmax(-max_clip_us, fmin((double)ticks * survey->tick_us, max_clip_us)));
    clip->first_us = clip->frames > 0 ? EM_MIN(clip->first_us, time_us) : time_us;
    clip->last_us = clip->frames > 0 ? EM_MAX(clip->last_us, time_us) : time_us;
    clip->frames++;
}

static void read_survey_line(clip_survey *survey, const char *line) {
    int first, second;
    int64_t decoded_at, shown_at;
    if (sscanf(line, "#tb 0: %d/%d", &first, &second) == 2 && second > 0)
        survey->tick_us = 1e6 * first / second;
    else if (sscanf(line, "#dimensions 0: %dx%d", &first, &second) == 2)
        survey->clip->size = (em_extent){first, second};
    else if (sscanf(line, "0, %" SCNd64 ", %" SCNd64, &decoded_at, &shown_at) == 2)
        count_packet(survey, line, shown_at == INT64_MIN ? decoded_at : shown_at); // AVI has only the first
}

static emtri_status survey_packets(ffmpeg_run *run, em_clip *clip, int descriptor) {
    static const char *const arguments[] = {READ_INPUT, "-codec", "copy", "-f", "framecrc", "pipe:1", NULL};
    EM_TRY(start(run, arguments, descriptor));
    clip_survey survey = {.clip = clip};
    for (char line[256]; fgets(line, sizeof line, run->output);)
        read_survey_line(&survey, line);
    EM_TRY(judge_ending(run));
    if (clip->frames == 0 || clip->size.width < 1 || clip->size.height < 1)
        return EM_FAIL(run->error, EMTRI_ERROR_FILE, "the video has no frames");
    return EMTRI_OK;
}

emtri_status em_survey_clip(em_clip *clip, int descriptor, const emtri_observer *observer, emtri_error *error) {
    *clip = (em_clip){0};
    ffmpeg_run run = {.observer = observer, .limit_seconds = SURVEY_SECONDS, .error = error};
    const emtri_status status = survey_packets(&run, clip, descriptor);
    stop(&run);
    return status;
}

// ---- Decoding: frames come as PAM, each after its time was written to the notes ----

static emtri_status start_decoding(ffmpeg_run *run, const em_clip *clip, int descriptor, int64_t gap_us) {
    char filters[256];
    snprintf(filters, sizeof filters,
             "settb=1/1000000,"
             "select='isnan(prev_selected_pts)+gte(pts-prev_selected_pts,%" PRId64 ")+gte(pts,%" PRId64 ")',"
             "metadata=add:key=kept:value=1,metadata=print:key=kept:direct=1:file='pipe\\:%d',"
             "format=rgb24|rgba", // ffmpeg takes the second only for a clip with alpha
             gap_us, clip->last_us - ENDING_US, EM_CHILD_NOTES_DESCRIPTOR);
    // clang-format off
    const char *const arguments[] = {READ_INPUT, "-xerror", "-filter:v", filters, "-fps_mode", "passthrough",
                                     "-codec", "pam", "-f", "image2pipe", "pipe:1", NULL};
    // clang-format on
    return start(run, arguments, descriptor);
}

// For output that stops making sense. If that is because ffmpeg has failed, its reason is the better one.
static emtri_status fail_midway(ffmpeg_run *run) {
    if (feof(run->output) || ferror(run->output))
        EM_TRY(judge_ending(run));
    return EM_FAIL(run->error, EMTRI_ERROR_FILE, "ffmpeg gave no whole frames with their times");
}

static emtri_status read_pixels(ffmpeg_run *run, em_raster *frame) {
    em_extent size;
    int channels;
    int header_bytes = 0;
    const int numbers = fscanf(run->output, "7 WIDTH %d HEIGHT %d DEPTH %d MAXVAL 255 TUPLTYPE %*s ENDHDR%n",
                               &size.width, &size.height, &channels, &header_bytes);
    if (numbers != 3 || header_bytes == 0 || fgetc(run->output) != '\n' || (channels != 3 && channels != 4))
        return fail_midway(run);
    if (channels != frame->channels || size.width != frame->size.width || size.height != frame->size.height) {
        em_raster_free(frame);
        EM_TRY(em_raster_create(frame, size.width, size.height, channels, run->error));
    }
    const size_t rows = fread(frame->pixels, (size_t)channels * size.width, size.height, run->output);
    if (rows != (size_t)size.height)
        return fail_midway(run);
    em_raster_flatten(frame);
    return EMTRI_OK;
}

static emtri_status read_time(ffmpeg_run *run, int64_t *time_us, size_t *notes_read) {
    char note[256];
    int length = 0;
    em_child_read_notes(&run->child, *notes_read, note, sizeof note);
    sscanf(note, " frame:%*s pts:%" SCNd64 " pts_time:%*s kept=1%n", time_us, &length);
    *notes_read += length;
    return length > 0 && fabs((double)*time_us) <= max_clip_us ? EMTRI_OK : fail_midway(run);
}

static emtri_status decode_frames(ffmpeg_run *run, em_raster *frame, const em_clip *clip, int descriptor,
                                  em_frame_request request) {
    EM_TRY(start_decoding(run, clip, descriptor, request.gap_us));
    size_t notes_read = 0;
    for (int first_byte; (first_byte = fgetc(run->output)) != EOF;) {
        int64_t time_us;
        EM_TRY(first_byte == 'P' ? read_pixels(run, frame) : fail_midway(run));
        EM_TRY(read_time(run, &time_us, &notes_read));
        EM_TRY(request.take(request.user, frame, time_us, run->error));
        run->fraction = fmin((double)(time_us - clip->first_us) / (double)(clip->last_us - clip->first_us + 1), 0.99);
    }
    EM_TRY(judge_ending(run));
    return frame->pixels ? EMTRI_OK : EM_FAIL(run->error, EMTRI_ERROR_FILE, "no frame of the video can be decoded");
}

emtri_status em_decode_clip(em_raster *frame, const em_clip *clip, int descriptor, em_frame_request request,
                            const emtri_observer *observer, emtri_error *error) {
    *frame = (em_raster){0};
    const int64_t seconds = DECODE_SECONDS + DECODE_SLOWDOWN * (clip->last_us - clip->first_us) / 1000000;
    ffmpeg_run run = {.observer = observer, .limit_seconds = (int)EM_MIN(seconds, MAX_DECODE_SECONDS), .error = error};
    const emtri_status status = decode_frames(&run, frame, clip, descriptor, request);
    stop(&run);
    em_progress(observer, EMTRI_STAGE_EVALUATE, 1);
    return status;
}
