// From a clip to runs of sampled frames. Only one frame of the source's size is in memory at a time.
#include "media/ffmpeg.h"
#include "media/media.h"
#include "media/resize.h"

typedef struct {
    emtri_media *media;
    em_sampling_plan plan;
    int run_frames;  // the most in a run
    em_raster sheet; // the frames of the open run, one below the other
    int sheet_frames;
    int64_t first_us, kept_us, latest_us;
    bool latest_is_kept;
} video_sampler;

static int count_kept(const video_sampler *sampler) {
    return sampler->media->info.frames + sampler->sheet_frames;
}

static emtri_status close_run(video_sampler *sampler, emtri_error *error) {
    const int frames = sampler->sheet_frames;
    sampler->sheet_frames = 0;
    return frames > 0 ? em_media_add_run(sampler->media, &sampler->sheet, frames, error) : EMTRI_OK;
}

static emtri_status begin_pair(emtri_media *media, int64_t time_us, emtri_error *error) {
    double *seconds = em_grow(media->pair_seconds, &media->pair_capacity, media->pair_count + 1, sizeof *seconds);
    if (!seconds)
        return EM_OUT_OF_MEMORY(error);
    media->pair_seconds = seconds;
    seconds[media->pair_count++] = (double)time_us / 1e6;
    return EMTRI_OK;
}

static emtri_status keep_latest(video_sampler *sampler, const em_raster *frame, emtri_error *error) {
    const emtri_media_info *info = &sampler->media->info;
    sampler->kept_us = sampler->latest_us;
    if (sampler->sheet_frames % 2 == 0)
        EM_TRY(begin_pair(sampler->media, EM_MAX(sampler->kept_us - sampler->first_us, 0), error));
    em_raster place = sampler->sheet;
    place.size.height = info->height;
    place.pixels = em_raster_at(&sampler->sheet, 0, sampler->sheet_frames * info->height);
    EM_TRY(em_resize(&place, em_raster_upright(frame), error));
    return ++sampler->sheet_frames == sampler->run_frames ? close_run(sampler, error) : EMTRI_OK;
}

// The first frame tells the size, since only decoding applies the clip's rotation.
static emtri_status begin_video(video_sampler *sampler, const em_raster *frame, emtri_error *error) {
    const emtri_media_info *info = &sampler->media->info;
    sampler->first_us = sampler->latest_us;
    EM_TRY(em_media_set_size(sampler->media, frame->size, sampler->plan.rule, error));
    return em_raster_create(&sampler->sheet, info->width, (int64_t)info->height * sampler->run_frames, 3, error);
}

static emtri_status take_frame(void *user, const em_raster *frame, int64_t time_us, emtri_error *error) {
    video_sampler *sampler = user;
    const bool is_first = !sampler->sheet.pixels;
    sampler->latest_us = time_us;
    if (is_first)
        EM_TRY(begin_video(sampler, frame, error));
    // One place stays free for the last frame.
    sampler->latest_is_kept = is_first || (time_us - sampler->kept_us >= sampler->plan.gap_us &&
                                           count_kept(sampler) < sampler->plan.max_frames - 1);
    return sampler->latest_is_kept ? keep_latest(sampler, frame, error) : EMTRI_OK;
}

static emtri_status sample(video_sampler *sampler, em_raster *frame, const em_clip *clip, int descriptor,
                           const emtri_observer *observer, emtri_error *error) {
    const em_frame_request request = {sampler->plan.gap_us, take_frame, sampler};
    EM_TRY(em_decode_clip(frame, clip, descriptor, request, observer, error));
    if (!sampler->latest_is_kept)
        EM_TRY(keep_latest(sampler, frame, error));
    return close_run(sampler, error);
}

emtri_status em_read_video(emtri_media *media, int descriptor, const em_vision_limits *limits,
                           const emtri_media_options *options, emtri_error *error) {
    const em_size_rule rule = {limits->cell_side, limits->min_pixels, limits->max_frame_pixels, options->max_long_side};
    video_sampler sampler = {.media = media, .run_frames = 2 * limits->run_pairs};
    em_clip clip;
    EM_TRY(em_survey_clip(&clip, descriptor, &options->observer, error));
    EM_TRY(em_plan_sampling(&sampler.plan, &clip, rule, options->frames_per_second, options->video_max_tokens, error));
    em_raster frame;
    const emtri_status status = sample(&sampler, &frame, &clip, descriptor, &options->observer, error);
    em_raster_free(&frame);
    em_raster_free(&sampler.sheet);
    if (status == EMTRI_OK && sampler.plan.is_reduced)
        em_warn(&options->observer,
                "to fit %d tokens, the video is seen as %d frames of %d x %d pixels; --video-max-tokens allows more",
                options->video_max_tokens, media->info.frames, media->info.width, media->info.height);
    return status;
}
