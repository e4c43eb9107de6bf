// The options of the engine, and of where the model goes.
#include "shared_options.h"

#include "console.h"
#include "ranks.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MIB = 1 << 20, NOT_GIVEN = -1 };

static emtri_engine_options engine;
static int gpu_layers = NOT_GIVEN;
static int expert_cache_mib = NOT_GIVEN;
static int fit_is_off;

// Reads one item of a list into place `index`, and gives what follows it, or NULL if it is none.
typedef const char *item_scanner(const char *text, int index);

// It gives the number of items, or 0 after saying what is wrong.
static int read_list(const em_option *option, const char *text, item_scanner *scan, int most, const char *wanted) {
    const char *at = text;
    for (int count = 1; count <= most && (at = scan(at, count - 1)); count++) {
        if (!*at)
            return count;
        if (*at != ',' && *at != '/')
            break;
        at++;
    }
    em_note("%s needs %s, not \"%s\"", option->names, wanted, text);
    return 0;
}

static const char *scan_gpu(const char *text, int index) {
    if (strncasecmp(text, "cuda", strlen("cuda")) != 0)
        return NULL;
    text += strlen("cuda");
    text += *text == ':';
    char *end;
    const long number = isdigit((unsigned char)*text) ? strtol(text, &end, 10) : -1;
    engine.placement.gpus[index] = (int)number;
    return number >= 0 && number <= INT_MAX ? end : NULL;
}

static bool read_device(const em_option *option, const char *text) {
    const bool is_cpu = strcasecmp(text, "cpu") == 0 || strcasecmp(text, "none") == 0;
    engine.placement.device = is_cpu ? EMTRI_DEVICE_CPU : EMTRI_DEVICE_CUDA;
    engine.placement.gpu_count = 0;
    if (is_cpu || strcasecmp(text, "cuda") == 0)
        return true;
    engine.placement.gpu_count =
        read_list(option, text, scan_gpu, EMTRI_MAX_GPUS, "cpu, cuda, or a list such as CUDA0,CUDA1");
    return engine.placement.gpu_count > 0;
}

// Memory is sold in powers of 1024, whatever the unit is called.
static const char *scan_size(const char *text, uint64_t *bytes) {
    return em_scan_size(text, 1024, bytes);
}

static const char *scan_vram(const char *text, int index) {
    return scan_size(text, &engine.placement.vram_bytes[index]);
}

static bool read_vram(const em_option *option, const char *text) {
    engine.placement.vram_count = read_list(option, text, scan_vram, EMTRI_MAX_GPUS, "sizes such as 24G or 48G,24000M");
    return engine.placement.vram_count > 0;
}

static const char *scan_ram(const char *text, int index) {
    (void)index;
    const char *end = scan_size(text, &engine.placement.ram_bytes);
    return engine.placement.ram_bytes > 0 ? end : NULL;
}

static bool read_ram(const em_option *option, const char *text) {
    return read_list(option, text, scan_ram, 1, "a size such as 128G") > 0;
}

static const char *scan_share(const char *text, float *share) {
    char *end;
    *share = strtof(text, &end);
    return end != text && *share >= 0 ? end : NULL;
}

static const char *scan_gpu_share(const char *text, int index) {
    return scan_share(text, &engine.placement.split[index]);
}

static const char *scan_rank_share(const char *text, int index) {
    return scan_share(text, &engine.placement.rank_split[index]);
}

static bool read_rank_split(const em_option *option, const char *text) {
    engine.placement.rank_split_count =
        read_list(option, text, scan_rank_share, EMTRI_MAX_RANKS, "a share for each rank, such as 3,1");
    return engine.placement.rank_split_count > 0;
}

// ik_llama.cpp calls the split by tensor "graph".
static bool read_split_mode(const em_option *option, const char *text) {
    return em_read_choice(option, strcmp(text, "graph") == 0 ? "tensor" : text);
}

static bool read_split(const em_option *option, const char *text) {
    engine.placement.split_count =
        read_list(option, text, scan_gpu_share, EMTRI_MAX_GPUS, "a share for each GPU, such as 3,1");
    return engine.placement.split_count > 0;
}

static bool read_gpu_layers(const em_option *option, const char *text) {
    gpu_layers = NOT_GIVEN;
    return strcmp(text, "auto") == 0 || strcmp(text, "all") == 0 || em_read_int(option, text);
}

static bool read_all_experts_in_ram(const em_option *option, const char *text) {
    (void)option, (void)text;
    engine.placement.cpu_expert_layers = INT_MAX;
    return true;
}

static bool read_page_place(const em_option *option, const char *text) {
    (void)text;
    engine.placement.pages = strstr(option->names, "--no-") ? EMTRI_PAGES_IN_RAM : EMTRI_PAGES_IN_VRAM;
    return true;
}

static bool refuse_tensor_override(const em_option *option, const char *text) {
    (void)text;
    em_note("%s: experts are placed one by one, with no flag; `emtri plan` shows how", option->names);
    return false;
}

static bool read_mmap(const em_option *option, const char *text) {
    (void)text;
    engine.load_mode = strcmp(option->names, "--mmap") == 0 ? EMTRI_LOAD_MAP : EMTRI_LOAD_READ;
    return true;
}

const em_option em_engine_options[] = {
    {"-t, --threads", "N", "threads (default: one for each physical core)", em_read_int, &engine.threads, -1, 1024},
    {"-c, --ctx-size", "N", "the context in tokens (default: the model's on the CPU, else what fits)", em_read_int,
     &engine.context, 0, INT_MAX},
    {"-ub, --ubatch-size", "N", "rows in a step (default: 2048)", em_read_int, &engine.step_rows, 1, 1 << 16},
    {"-ctk, --cache-type-k", "f16|q8_0|q4_0", "the type of cached keys; index keys stay in f16", em_read_choice,
     .target = &engine.key_cache},
    {"-ctv, --cache-type-v", "f16|q8_0|q4_0", "the type of cached values", em_read_choice,
     .target = &engine.value_cache},
    {"--exact", NULL, "float32 activations and cache: slow, and the reference", em_read_flag, .target = &engine.exact},
    {"--mmap", NULL, "map the weights: quick to start again, slower to run", .read = read_mmap},
    {"--no-mmap", NULL, "read the weights into huge pages (default)", .read = read_mmap},
    {"--instruction-set", "NAME", "the highest that the CPU may use, such as avx2 or plain", em_read_text,
     .target = &engine.instruction_set},
    {"-dev, --device", "cpu|cuda|LIST", "where to compute; LIST is as CUDA0,CUDA1 (default: all GPUs, if any)",
     .read = read_device},
    {"--vram", "SIZE[,SIZE]", "the most to take of each GPU, as 24G (default: what is free)", .read = read_vram},
    {"--ram", "SIZE", "the most RAM to take; experts beyond it are read from disk", .read = read_ram},
    {"-fit, --fit", "on|off", "off: fail rather than shorten the context or leave layers to the CPU", em_read_choice,
     .target = &fit_is_off},
    {"-ngl, --gpu-layers, --n-gpu-layers", "N", "at most the last N layers run on GPUs (default: all)", read_gpu_layers,
     &gpu_layers, -2, INT_MAX},
    {"-cmoe, --cpu-moe", NULL, "keep all routed experts in RAM; VRAM still caches them",
     .read = read_all_experts_in_ram},
    {"-ncmoe, --n-cpu-moe", "N", "the same for the first N layers", em_read_int, &engine.placement.cpu_expert_layers, 0,
     INT_MAX},
    {"--moe-cache-mib", "MIB", "VRAM for caching experts; 0 is none (default: all that is left)", em_read_int,
     &expert_cache_mib, 0, INT_MAX},
    {"-ts, --tensor-split", "N,N...", "each GPU's share of the layers (default: by their memory)", .read = read_split},
    {"-nkvo, --no-kv-offload", NULL, "keep K and V in RAM, and only recently read ones in VRAM",
     .read = read_page_place},
    {"-kvo, --kv-offload", NULL, "keep them in VRAM (default: where that costs few experts)", .read = read_page_place},
    {"--no-mmproj-offload", NULL, "encode pictures on the CPU", em_read_flag,
     .target = &engine.placement.vision_on_cpu},
    {"--no-gpu-probe", NULL, "use the GPUs without first comparing them with the CPU", em_read_flag,
     .target = &engine.placement.skip_gpu_probe},
    {"-sm, --split-mode", "layer|tensor", "under mpirun: ranks take ranges of layers (default), or parts of each",
     read_split_mode, .target = &engine.placement.split_mode},
    {"--rank-split", "N,N...", "each rank's share (default: layers by memory and speed, tensors evenly)",
     .read = read_rank_split},
    {"--rank-timeout", "SECONDS", "end the job if a rank is silent for this long (default: 20)", em_read_float,
     &em_rank_timeout_seconds, 1, 86400},
    {"-ot, --override-tensor", "PATTERN", NULL, .read = refuse_tensor_override},
    {0},
};

emtri_engine_options em_chosen_engine(void) {
    emtri_engine_options chosen = engine;
    chosen.threads = engine.threads < 0 ? 0 : engine.threads;
    chosen.draft_tokens = em_chosen_draft_tokens();
    chosen.observer = em_console_observer();
    emtri_placement *where = &chosen.placement;
    if (gpu_layers == 0 || (where->vram_count == 1 && where->vram_bytes[0] == 0))
        where->device = EMTRI_DEVICE_CPU;
    where->gpu_layers = gpu_layers > 0 ? gpu_layers : 0;
    if (expert_cache_mib != NOT_GIVEN)
        where->expert_cache_bytes = expert_cache_mib > 0 ? (int64_t)expert_cache_mib * MIB : -1;
    where->strict = fit_is_off;
    where->cluster = em_joined_cluster();
    return chosen;
}

emtri_engine_options em_chosen_engine_for(int tokens) {
    emtri_engine_options chosen = em_chosen_engine();
    if (chosen.context == 0)
        chosen.context = tokens;
    return chosen;
}
