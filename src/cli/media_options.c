#include "media_options.h"

#include "console.h"
#include "input.h"
#include "shared_options.h"

#include <string.h>
#include <sys/stat.h>

enum { MIN_VIDEO_TOKENS = 32, MAX_VIDEO_TOKENS = 1 << 20 };

static em_text_list paths;
static emtri_media_kind kinds[EM_MAX_LIST_ITEMS];
static emtri_media_options media;

static bool read_attachment(const em_option *option, const char *text) {
    if (!em_read_text_list(option, text))
        return false;
    kinds[paths.count - 1] = strcmp(option->names, "--video") == 0 ? EMTRI_MEDIA_VIDEO : EMTRI_MEDIA_PICTURE;
    return true;
}

const em_option em_attachment_options[] = {
    {"--image", "FILE", "a JPEG, PNG, WebP or GIF picture; may be repeated", read_attachment, .target = &paths},
    {"--video", "FILE", "a video, which needs ffmpeg; may be repeated", read_attachment, .target = &paths},
    {0},
};

const em_option em_video_options[] = {
    {"--video-fps", "N", "frames taken from each second of a video (default: 1)", em_read_float,
     &media.frames_per_second, EMTRI_MIN_FRAME_RATE, EMTRI_MAX_FRAME_RATE},
    {"--video-max-tokens", "N", "the most for one video (default: 16384, or half the context)", em_read_int,
     &media.video_max_tokens, MIN_VIDEO_TOKENS, MAX_VIDEO_TOKENS},
    {0},
};

emtri_media_options em_chosen_media(void) {
    emtri_media_options chosen = media;
    chosen.context = em_chosen_engine().context;
    chosen.observer = em_console_observer();
    return chosen;
}

bool em_has_named_media(void) {
    return paths.count > 0;
}

static int decode_input(emtri_media **loaded, const emtri_model *model, emtri_media_kind kind, const char *path) {
    const emtri_media_options options = em_chosen_media();
    emtri_error error;
    em_input input;
    int status = em_read_input(&input, path);
    if (status == EXIT_SUCCESS &&
        emtri_media_decode(loaded, model, kind, input.data, input.length, &options, &error) != EMTRI_OK)
        status = EM_FAILURE("%s: %s", em_input_name(path), error.message);
    free(input.data);
    return status;
}

// A video's file may be of any size, so it is left where it is. All else, pipes included, is read into memory.
static int load(emtri_media **loaded, const emtri_model *model, emtri_media_kind kind, const char *path) {
    struct stat facts;
    if (kind != EMTRI_MEDIA_VIDEO || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode))
        return decode_input(loaded, model, kind, path);
    const emtri_media_options options = em_chosen_media();
    emtri_error error;
    return em_report(emtri_media_open(loaded, model, kind, path, &options, &error), &error);
}

int em_attach_file(em_attachments *list, const emtri_model *model, emtri_media_kind kind, const char *path) {
    if (list->count == EM_MAX_LIST_ITEMS)
        return EM_FAILURE("a message takes at most %d pictures and videos", EM_MAX_LIST_ITEMS);
    EM_PROCEED(load(&list->items[list->count], model, kind, path));
    list->count++;
    return EXIT_SUCCESS;
}

int em_attach_named_media(em_attachments *list, const emtri_model *model) {
    for (int i = 0; i < paths.count; i++)
        EM_PROCEED(em_attach_file(list, model, kinds[i], paths.items[i]));
    return EXIT_SUCCESS;
}

void em_clear_attachments(em_attachments *list) {
    while (list->count > 0)
        emtri_media_free(list->items[--list->count]);
}
