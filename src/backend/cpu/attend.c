// Attention over each row's own blocks, with a running softmax. The heads of a group lie side by side in lanes, so
// each key is read once for all of them, and a tile's rows share the decoding of the blocks that they have in common.
#include "backend/cpu/product.h"

#include <limits.h>
#include <math.h>

// With few rows, as in decoding, each one's blocks are split into parts. The split follows from the rows alone, never
// from the thread count, because it changes the rounding.
enum { WANTED_TASKS = 64, MIN_PART_BLOCKS = 4, RUN_KEYS = 64 };

// The state of up to EM_LANES heads of one group, for each row of a tile.
typedef struct {
    em_softmax softmax[EM_TILE_ROWS];
    float weighted_sums[EM_TILE_ROWS * EM_MAX_HEAD_WIDTH * EM_LANES]; // [row][channel][lane]
} tile_result;

typedef struct {
    tile_result result;
    float queries[EM_TILE_ROWS * EM_MAX_HEAD_WIDTH * EM_LANES]; // [row][channel][lane]
    float keys[RUN_KEYS * EM_MAX_HEAD_WIDTH];
    float values[RUN_KEYS * EM_MAX_HEAD_WIDTH];
    float scores[RUN_KEYS * EM_LANES];
    const float *key_rows[RUN_KEYS];
    const float *value_columns[EM_MAX_HEAD_WIDTH];
} workspace;

struct em_attention_scratch {
    workspace *workspaces; // [threads]
    tile_result *parts;    // [WANTED_TASKS]
};

typedef struct {
    const em_cpu *cpu;
    const em_row *rows;
    const em_layer_cache *cache;
    bool sparse;
    int lane_sets; // for each group
    int parts;
} attention_job;

// What one task, or one for each part, computes.
typedef struct {
    em_row_tile tile;
    int group, first_head, head_count;
} unit;

// The blocks that a row has yet to read.
typedef struct {
    const int32_t *chosen; // NULL: every block
    int at, end;
} block_cursor;

void em_cpu_attention_allocate(em_cpu *cpu) {
    em_attention_scratch *scratch = cpu->attention_scratch = em_cpu_allocate(cpu, 1, sizeof *scratch);
    if (!scratch)
        return;
    const int threads = em_threads_count(cpu->threads);
    const int width = cpu->sizes->head_width;
    scratch->parts = em_cpu_allocate(cpu, WANTED_TASKS, sizeof *scratch->parts);
    scratch->workspaces = em_cpu_allocate(cpu, threads, sizeof *scratch->workspaces);
    for (int thread = 0; scratch->workspaces && thread < threads; thread++) {
        workspace *space = &scratch->workspaces[thread];
        for (int key = 0; key < RUN_KEYS; key++)
            space->key_rows[key] = space->keys + key * width;
        for (int channel = 0; channel < width; channel++)
            space->value_columns[channel] = space->values + channel;
    }
}

static unit unit_of(const attention_job *job, int index) {
    const em_sizes *sizes = job->cpu->sizes;
    const int group_heads = sizes->heads / sizes->kv_heads;
    const int first_lane = index % job->lane_sets * EM_LANES;
    const int group = index / job->lane_sets % sizes->kv_heads;
    // Later tiles read more, so they start first.
    const int tile = job->cpu->tile_count - 1 - index / job->lane_sets / sizes->kv_heads;
    return (unit){job->cpu->tiles[tile], group, group * group_heads + first_lane,
                  EM_MIN(group_heads - first_lane, EM_LANES)};
}

static float *heads_of(const em_cpu *cpu, const unit *work, int tile_row) {
    return cpu->heads.values + (size_t)(work->tile.first_row + tile_row) * cpu->heads.width +
           work->first_head * cpu->sizes->head_width;
}

static int block_count(const attention_job *job, int row) {
    const int blocks = job->rows[row].position / job->cpu->sizes->block_tokens + 1;
    return job->sparse ? EM_MIN(blocks, job->cpu->sizes->chosen_blocks) : blocks;
}

static block_cursor cursor_of(const attention_job *job, int row, int group, int part) {
    const em_sizes *sizes = job->cpu->sizes;
    const int count = block_count(job, row);
    const int32_t *chosen = job->cpu->blocks + ((size_t)row * sizes->kv_heads + group) * sizes->chosen_blocks;
    return (block_cursor){job->sparse ? chosen : NULL, count * part / job->parts, count * (part + 1) / job->parts};
}

static int next_block(const block_cursor *cursor) {
    if (cursor->at == cursor->end)
        return INT_MAX;
    return cursor->chosen ? cursor->chosen[cursor->at] : cursor->at;
}

static void start_row(const em_cpu *cpu, const unit *work, int row, workspace *space, tile_result *result) {
    const int width = cpu->sizes->head_width;
    const float scale = 1 / sqrtf((float)width);
    const float *heads = heads_of(cpu, work, row);
    float *queries = space->queries + row * width * EM_LANES;
    for (int lane = 0; lane < EM_LANES; lane++) {
        for (int channel = 0; channel < width; channel++)
            queries[channel * EM_LANES + lane] = lane < work->head_count ? heads[lane * width + channel] * scale : 0;
        result->softmax[row].maximum[lane] = -INFINITY;
        result->softmax[row].total[lane] = 0;
    }
    memset(result->weighted_sums + row * width * EM_LANES, 0, sizeof(float) * width * EM_LANES);
}

// Takes the first `key_count` decoded keys and values into a row's result.
static void absorb_run(const em_cpu *cpu, int row, int key_count, workspace *space, tile_result *result) {
    const em_kernels *kernels = &cpu->kernels;
    const int width = cpu->sizes->head_width;
    float *weighted_sum = result->weighted_sums + row * width * EM_LANES;
    memset(space->scores, 0, sizeof(float) * key_count * EM_LANES);
    kernels->multiply_lanes(&(em_lane_product){.out = space->scores,
                                               .factors = space->key_rows,
                                               .count = key_count,
                                               .step = 1,
                                               .lanes = space->queries + row * width * EM_LANES,
                                               .depth = width});
    kernels->advance_softmax(&result->softmax[row], space->scores, key_count, weighted_sum, width);
    kernels->multiply_lanes(&(em_lane_product){.out = weighted_sum,
                                               .factors = space->value_columns,
                                               .count = width,
                                               .step = width,
                                               .lanes = space->scores,
                                               .depth = key_count});
}

static void decode_run(const em_cpu *cpu, float *out, const em_plane *plane, const uint8_t *entries, int count) {
    cpu->kernels.types[plane->type->id].decode(out, entries, (size_t)count * plane->width);
}

// Reads a block for the rows whose cursors stand at it.
static void read_block(const attention_job *job, const unit *work, int block, const block_cursor *cursors,
                       workspace *space, tile_result *result) {
    const em_cpu *cpu = job->cpu;
    const em_row *rows = job->rows + work->tile.first_row;
    const em_plane *keys = &job->cache->keys;
    const em_plane *values = &job->cache->values;
    const int32_t page = rows->pages[block];
    const int start = block * cpu->sizes->block_tokens;
    const int written_slots = EM_MIN(cpu->sizes->block_tokens, rows[work->tile.row_count - 1].position + 1 - start);
    for (int slot = 0; slot < written_slots; slot += RUN_KEYS) {
        const int run_keys = EM_MIN(written_slots - slot, RUN_KEYS);
        decode_run(cpu, space->keys, keys, em_plane_entry(keys, page, work->group, slot), run_keys);
        decode_run(cpu, space->values, values, em_plane_entry(values, page, work->group, slot), run_keys);
        for (int row = 0; row < work->tile.row_count; row++) {
            const int visible_keys = EM_MIN(run_keys, rows[row].position + 1 - start - slot);
            if (next_block(&cursors[row]) == block && visible_keys > 0)
                absorb_run(cpu, row, visible_keys, space, result);
        }
    }
}

// Joins the parts of a row's softmax and puts the result in place of its queries.
static void finish_row(const em_cpu *cpu, const unit *work, int row, const tile_result *parts, int part_count) {
    const int width = cpu->sizes->head_width;
    for (int lane = 0; lane < work->head_count; lane++) {
        float maximum = -INFINITY;
        for (int part = 0; part < part_count; part++)
            maximum = EM_MAX(maximum, parts[part].softmax[row].maximum[lane]);
        float *head = heads_of(cpu, work, row) + lane * width;
        memset(head, 0, sizeof(float) * width);
        float total = 0;
        for (int part = 0; part < part_count; part++) {
            const float shrink = expf(parts[part].softmax[row].maximum[lane] - maximum);
            const float *weighted_sum = parts[part].weighted_sums + row * width * EM_LANES + lane;
            total += parts[part].softmax[row].total[lane] * shrink;
            for (int channel = 0; channel < width; channel++)
                head[channel] += weighted_sum[channel * EM_LANES] * shrink;
        }
        for (int channel = 0; channel < width; channel++)
            head[channel] /= total;
    }
}

static void attend_part(void *argument, int task, int thread) {
    const attention_job *job = argument;
    const em_cpu *cpu = job->cpu;
    const unit work = unit_of(job, task / job->parts);
    const int row_count = work.tile.row_count;
    workspace *space = &cpu->attention_scratch->workspaces[thread];
    tile_result *result = job->parts > 1 ? &cpu->attention_scratch->parts[task] : &space->result;

    block_cursor cursors[EM_TILE_ROWS];
    for (int row = 0; row < row_count; row++) {
        cursors[row] = cursor_of(job, work.tile.first_row + row, work.group, task % job->parts);
        start_row(cpu, &work, row, space, result);
    }
    for (;;) {
        int block = INT_MAX;
        for (int row = 0; row < row_count; row++)
            block = EM_MIN(block, next_block(&cursors[row]));
        if (block == INT_MAX)
            break;
        read_block(job, &work, block, cursors, space, result);
        for (int row = 0; row < row_count; row++)
            cursors[row].at += next_block(&cursors[row]) == block;
    }
    for (int row = 0; job->parts == 1 && row < row_count; row++)
        finish_row(cpu, &work, row, result, 1);
}

static void join_parts(void *argument, int task, int thread) {
    (void)thread;
    const attention_job *job = argument;
    const unit work = unit_of(job, task);
    for (int row = 0; row < work.tile.row_count; row++)
        finish_row(job->cpu, &work, row, &job->cpu->attention_scratch->parts[task * job->parts], job->parts);
}

static void quantise_heads(void *argument, int row, int thread) {
    (void)thread;
    const em_cpu *cpu = argument;
    em_cpu_quantise_row(cpu, &cpu->heads, row);
}

void em_cpu_attend(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    const em_sizes *sizes = cpu->sizes;
    const em_layer *layer = &cpu->model->layers[step.layer];
    attention_job job = {
        .cpu = cpu,
        .rows = cpu->batch.rows + step.first_row,
        .cache = &cpu->cache[step.layer],
        .sparse = layer->sparse,
        .lane_sets = EM_DIVIDE_UP(sizes->heads / sizes->kv_heads, EM_LANES),
    };
    const int units = cpu->tile_count * sizes->kv_heads * job.lane_sets;
    int most_blocks = 0;
    for (int row = 0; row < step.row_count; row++)
        most_blocks = EM_MAX(most_blocks, block_count(&job, row));
    // The exact path gives a row the same bits in any batch, so it never splits.
    job.parts = cpu->plan.exact ? 1 : EM_MAX(1, EM_MIN(WANTED_TASKS / units, most_blocks / MIN_PART_BLOCKS));
    em_threads_run(cpu->threads, attend_part, &job, units * job.parts);
    if (job.parts > 1)
        em_threads_run(cpu->threads, join_parts, &job, units);

    em_threads_run(cpu->threads, quantise_heads, cpu, step.row_count);
    const em_product output = em_cpu_product(cpu, &layer->attention_output, cpu->heads, step.row_count, cpu->update);
    em_cpu_multiply(cpu, &output, 1);
}
