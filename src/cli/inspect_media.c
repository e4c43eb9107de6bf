// emtri inspect media: the embeddings that pictures and video put into a prompt.
#include "commands.h"
#include "console.h"
#include "media_options.h"
#include "shared_options.h"

static const char *output_path;

static const em_option output_options[] = {
    {"-o, --output", "FILE", "write the embeddings here, as rows of float32; without it, only list the sizes",
     em_read_text, .target = &output_path},
    {0},
};

static int write_embeddings(const emtri_model *model, const em_attachments *list) {
    const emtri_engine_options options = em_chosen_engine();
    emtri_error error;
    return em_report(emtri_media_save_embeddings(model, &options, list->items, list->count, output_path, &error),
                     &error);
}

// With an output file the sizes are only a note, since that file may be standard output.
static void list_sizes(const em_attachments *list) {
    for (int i = 0; i < list->count; i++) {
        const emtri_media_info *info = emtri_media_describe(list->items[i]);
        fprintf(output_path ? stderr : stdout, "%s: %d x %d pixels, %d frame%s, %d tokens\n",
                info->kind == EMTRI_MEDIA_VIDEO ? "video" : "picture", info->width, info->height, info->frames,
                info->frames == 1 ? "" : "s", info->tokens);
    }
}

static int inspect(emtri_model **model, em_attachments *list) {
    if (!em_has_named_media())
        return EM_USAGE_ERROR("name a picture with --image or a video with --video");
    EM_PROCEED(em_open_model(model));
    EM_PROCEED(em_attach_named_media(list, *model));
    if (output_path)
        EM_PROCEED(write_embeddings(*model, list));
    list_sizes(list);
    return EXIT_SUCCESS;
}

static int run(void) {
    emtri_model *model = NULL;
    em_attachments list = {0};
    const int status = inspect(&model, &list);
    em_clear_attachments(&list);
    emtri_model_close(model);
    return status;
}

const em_command inspect_media_command = {
    "inspect media",
    "-m MODEL [--mmproj FILE] (--image FILE... | --video FILE) [-o OUT.f32]",
    "Turn pictures or video into the embeddings that would enter the prompt.",
    {em_attachment_options, output_options, em_video_options, em_file_options, em_part_options, em_engine_options},
    run,
};
