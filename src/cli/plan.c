// emtri plan: where each part of a model would go, on this host or on one that the options describe.
#include "commands.h"
#include "console.h"
#include "pull.h"
#include "shared_options.h"

#include "emtri/plan.h"

#include <inttypes.h>
#include <stddef.h>

enum { OUTPUT_TABLE, OUTPUT_JSON };
static const double typical_gpu_bytes_per_second = 1000e9;

static int output = OUTPUT_TABLE;

static const em_option plan_options[] = {
    {"-o, --output", "md|json", "the output's form", em_read_choice, .target = &output},
    {0},
};

typedef struct {
    const char *label, *json_name;
    size_t offset;
} byte_row;

static const byte_row byte_rows[] = {
    {"weights for every token", "weight_bytes", offsetof(emtri_plan_part, weight_bytes)},
    {"routed experts", "expert_bytes", offsetof(emtri_plan_part, expert_bytes)},
    {"cache of experts", "expert_cache_bytes", offsetof(emtri_plan_part, expert_cache_bytes)},
    {"K, V and index keys", "page_bytes", offsetof(emtri_plan_part, page_bytes)},
    {"scratch", "scratch_bytes", offsetof(emtri_plan_part, scratch_bytes)},
    {"vision tower", "vision_bytes", offsetof(emtri_plan_part, vision_bytes)},
    {"draft network", "draft_bytes", offsetof(emtri_plan_part, draft_bytes)},
    {"total", "total_bytes", offsetof(emtri_plan_part, total_bytes)},
    {"available", "free_bytes", offsetof(emtri_plan_part, free_bytes)},
    {0},
};

static uint64_t bytes_in(const emtri_plan_part *part, const byte_row *row) {
    return *(const uint64_t *)((const char *)part + row->offset);
}

static double gib(uint64_t bytes) {
    return (double)bytes / 0x1p30;
}

static void print_json(const emtri_plan *plan) {
    printf("{\"context\": %d, \"cache_tokens\": %" PRId64 ", \"step_rows\": %d, \"batch_rows\": %d, ", plan->context,
           plan->cache_tokens, plan->step_rows, plan->batch_rows);
    printf("\"disk_bytes\": %" PRIu64 ", \"pages_in_ram\": %s, \"decode_speed\": %.1f, \"prefill_speed\": %.1f, ",
           plan->disk_bytes, plan->pages_in_ram ? "true" : "false", plan->decode_speed, plan->long_prefill_speed);
    fputs("\"parts\": [", stdout);
    for (int index = 0; index < plan->part_count; index++) {
        const emtri_plan_part *part = &plan->parts[index];
        printf("%s\n  {\"first_layer\": %d, \"end_layer\": %d, \"first_resident_layer\": %d", index ? "," : "",
               part->first_layer, part->end_layer, part->first_resident_layer);
        for (const byte_row *row = byte_rows; row->label; row++)
            printf(", \"%s\": %" PRIu64, row->json_name, bytes_in(part, row));
        putchar('}');
    }
    puts("\n]}");
}

static void print_heading(const emtri_plan *plan) {
    printf("| %-23s | %8s |", "GiB", "RAM");
    for (int index = 1; index < plan->part_count; index++)
        printf(" GPU %-4d |", index - 1);
    fputs("\n| ----------------------- |", stdout);
    for (int index = 0; index < plan->part_count; index++)
        fputs(" -------: |", stdout);
    printf("\n| %-23s |", "computes layers");
    for (const emtri_plan_part *part = plan->parts; part < plan->parts + plan->part_count; part++) {
        char range[32] = "none";
        if (part->first_layer < part->end_layer)
            snprintf(range, sizeof range, "%d-%d", part->first_layer, part->end_layer - 1);
        printf(" %8s |", range);
    }
    putchar('\n');
}

static void print_table(const emtri_plan *plan) {
    print_heading(plan);
    for (const byte_row *row = byte_rows; row->label; row++) {
        printf("| %-23s |", row->label);
        for (int index = 0; index < plan->part_count; index++)
            printf(" %8.2f |", gib(bytes_in(&plan->parts[index], row)));
        putchar('\n');
    }
}

static void print_summary(const emtri_plan *plan, const emtri_hardware *hardware) {
    printf("\ncontext   %d tokens", plan->context);
    if (plan->cache_tokens < plan->context)
        printf(", taken as they come; RAM has room for %" PRId64, plan->cache_tokens);
    printf("%s\n", plan->pages_in_ram ? ", with K and V in RAM" : "");
    printf("prompts   go through each layer %d tokens at a time\n", plan->batch_rows);
    if (plan->gpu_hit_rate >= 0.01)
        printf("VRAM      should have %.0f %% of the experts that a token needs from its cache\n",
               100 * plan->gpu_hit_rate);
    if (plan->disk_bytes > 0)
        printf("disk      holds %.2f GiB more; RAM should have %.0f %% of the experts that a token needs\n",
               gib(plan->disk_bytes), 100 * plan->ram_hit_rate);
    printf("estimate  %.*f tokens/s in decoding and %.0f on a long prompt, by arithmetic from:\n",
           plan->decode_speed < 10 ? 2 : 1, plan->decode_speed, plan->long_prefill_speed);
    printf("          %d cores, RAM at %.0f GB/s", hardware->cores, hardware->ram_bytes_per_second / 1e9);
    if (plan->part_count > 1)
        printf(", VRAM at %.0f, PCIe at %.0f", hardware->gpus[0].bytes_per_second / 1e9,
               hardware->link_bytes_per_second / 1e9);
    if (plan->disk_bytes > 0)
        printf(", the disk at %.0f", hardware->disk_bytes_per_second / 1e9);
    putchar('\n');
}

// Here --vram and --ram say what a machine has, which need not be this one.
static int describe_machine(emtri_hardware *hardware, const emtri_engine_options *options) {
    const emtri_placement *placement = &options->placement;
    emtri_placement search = *placement;
    if (placement->vram_count > 0)
        search =
            (emtri_placement){.device = placement->device == EMTRI_DEVICE_CPU ? EMTRI_DEVICE_CPU : EMTRI_DEVICE_AUTO};
    emtri_error error;
    EM_PROCEED(em_report(emtri_hardware_read(hardware, &search, &options->observer, &error), &error));
    if (placement->ram_bytes)
        hardware->ram_bytes = placement->ram_bytes;
    else
        emtri_hardware_measure(hardware, NULL); // without the memory for it, the typical rate stands
    if (options->threads > 0)
        hardware->cores = options->threads;
    if (placement->vram_count == 0 || placement->device == EMTRI_DEVICE_CPU)
        return EXIT_SUCCESS;
    for (int i = 0; i < placement->vram_count; i++) {
        if (i >= hardware->gpu_count)
            hardware->gpus[i] = (emtri_gpu){.number = i, .bytes_per_second = typical_gpu_bytes_per_second};
        hardware->gpus[i].free_bytes = placement->vram_bytes[i];
    }
    hardware->gpu_count = placement->vram_count;
    return EXIT_SUCCESS;
}

static int print_plan(const emtri_model *model) {
    const emtri_engine_options options = em_chosen_engine();
    emtri_hardware hardware;
    EM_PROCEED(describe_machine(&hardware, &options));
    emtri_plan plan;
    emtri_error error;
    EM_PROCEED(em_report(emtri_plan_create(&plan, model, &options, &hardware, &error), &error));
    if (output == OUTPUT_JSON) {
        print_json(&plan);
    } else {
        print_table(&plan);
        print_summary(&plan, &hardware);
    }
    return EXIT_SUCCESS;
}

static int run_plan(void) {
    emtri_model *model;
    em_source.is_planned = true;
    EM_PROCEED(em_open_model(&model));
    const int status = print_plan(model);
    emtri_model_close(model);
    return status;
}

const em_command plan_command = {
    "plan",
    "-m MODEL [-c N] [--vram SIZE[,SIZE]] [--ram SIZE] [OPTIONS]",
    "Show where each part of a model would go, here or on a machine of the given sizes.",
    {plan_options, em_file_options, em_part_options, em_engine_options, em_draft_options},
    run_plan,
};
