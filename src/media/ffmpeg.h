// Reading a video through ffmpeg. The child gets the open file and no name, and may use only formats that refer to no
// other file.
#pragma once

#include "media/sizing.h"

// Lists the frames without decoding them. The size is the stored one, before any rotation.
emtri_status em_survey_clip(em_clip *clip, int descriptor, const emtri_observer *observer, emtri_error *error);

// `frame` is upright and opaque. It stays as it is until the next call, and after the last one.
typedef emtri_status em_frame_taker(void *user, const em_raster *frame, int64_t time_us, emtri_error *error);

typedef struct {
    int64_t gap_us; // as in em_sampling_plan
    em_frame_taker *take;
    void *user;
} em_frame_request;

// Hands over the sampled frames, and then all of the last moments, since only decoding shows which one is the last.
// Free `*frame` after a failure too.
emtri_status em_decode_clip(em_raster *frame, const em_clip *clip, int descriptor, em_frame_request request,
                            const emtri_observer *observer, emtri_error *error);
