// The indexer's choice of blocks. Scores go straight into short rankings, so memory does not grow with the context.
#include "backend/cpu/product.h"
#include "backend/cpu/ranking.h"

// With few tiles, as in decoding, each one's blocks are split into parts so that every thread has work.
enum { WANTED_TASKS = 64, MIN_PART_BLOCKS = 8, QUERIES_AT_ONCE = 64 };

struct em_selection_scratch {
    em_candidate *rankings; // [step row][part][group][free_places]
    float *scores;          // [thread][QUERIES_AT_ONCE][block_tokens]
};

typedef struct {
    const em_cpu *cpu;
    const em_row *rows;
    const em_plane *index_keys;
    int parts;
} selection_job;

// The places that the local blocks leave.
static int free_places(const em_sizes *sizes) {
    return sizes->chosen_blocks - sizes->local_blocks;
}

// How many blocks, from the first, compete for them: none while all fit.
static int contenders(const em_sizes *sizes, const em_row *row) {
    const int blocks = row->position / sizes->block_tokens + 1;
    return blocks > sizes->chosen_blocks ? blocks - sizes->local_blocks : 0;
}

void em_cpu_selection_allocate(em_cpu *cpu) {
    const em_sizes *sizes = cpu->sizes;
    em_selection_scratch *scratch = cpu->selection_scratch = em_cpu_allocate(cpu, 1, sizeof *scratch);
    if (!scratch)
        return;
    const size_t row_parts = EM_MAX(cpu->plan.step_rows, WANTED_TASKS * EM_TILE_ROWS);
    scratch->rankings = em_cpu_allocate(cpu, row_parts * sizes->kv_heads, free_places(sizes) * sizeof(em_candidate));
    scratch->scores =
        em_cpu_allocate(cpu, em_threads_count(cpu->threads), QUERIES_AT_ONCE * sizes->block_tokens * sizeof(float));
}

static em_candidate *ranking_of(const selection_job *job, int row, int part, int group) {
    const em_sizes *sizes = job->cpu->sizes;
    const size_t index = ((size_t)row * job->parts + part) * sizes->kv_heads + group;
    return job->cpu->selection_scratch->rankings + index * free_places(sizes);
}

// A page of index keys is a small matrix, so the product kernels score it. Queries are counted over rows and groups.
static void score_block(const selection_job *job, int block, int part, int first_query, int query_count, int thread) {
    const em_cpu *cpu = job->cpu;
    const em_sizes *sizes = cpu->sizes;
    const void *queries[QUERIES_AT_ONCE];
    for (int i = 0; i < query_count; i++)
        queries[i] = cpu->index_queries + (size_t)(first_query + i) * sizes->index_width;
    const em_strip strip = {
        .type = job->index_keys->type,
        .weights = em_plane_entry(job->index_keys, job->rows[first_query / sizes->kv_heads].pages[block], 0, 0),
        .rows = sizes->block_tokens,
        .columns = sizes->index_width,
        .scale = 1,
        .inputs = queries,
        .input_count = query_count,
        .out = cpu->selection_scratch->scores + (size_t)thread * QUERIES_AT_ONCE * sizes->block_tokens,
        .out_stride = sizes->block_tokens,
        .scratch = em_cpu_strip_scratch(cpu, thread),
    };
    cpu->kernels.types[strip.type->id].multiply(&strip);
    for (int i = 0; i < query_count; i++) {
        const int row = (first_query + i) / sizes->kv_heads;
        const int group = (first_query + i) % sizes->kv_heads;
        if (block >= contenders(sizes, &job->rows[row]))
            continue;
        const float score = cpu->kernels.maximum(strip.out + i * strip.out_stride, strip.rows);
        em_ranking_offer(ranking_of(job, row, part, group), free_places(sizes), (em_candidate){score, block});
    }
}

static void rank_part(void *argument, int task, int thread) {
    const selection_job *job = argument;
    const em_sizes *sizes = job->cpu->sizes;
    const em_row_tile tile = job->cpu->tiles[task / job->parts];
    const int part = task % job->parts;
    const int end_row = tile.first_row + tile.row_count;
    for (int row = tile.first_row; row < end_row; row++)
        em_ranking_clear(ranking_of(job, row, part, 0), sizes->kv_heads * free_places(sizes));

    const int64_t blocks = contenders(sizes, &job->rows[end_row - 1]);
    const int end_query = end_row * sizes->kv_heads;
    for (int block = (int)(blocks * part / job->parts); block < blocks * (part + 1) / job->parts; block++)
        for (int query = tile.first_row * sizes->kv_heads; query < end_query; query += QUERIES_AT_ONCE)
            score_block(job, block, part, query, EM_MIN(end_query - query, QUERIES_AT_ONCE), thread);
}

static void merge_parts(const selection_job *job, int row, int group) {
    const int places = free_places(job->cpu->sizes);
    for (int part = 1; part < job->parts; part++) {
        const em_candidate *other = ranking_of(job, row, part, group);
        for (int place = 0; place < places && other[place].index >= 0; place++)
            em_ranking_offer(ranking_of(job, row, 0, group), places, other[place]);
    }
}

static void list_blocks(void *argument, int row, int thread) {
    (void)thread;
    const selection_job *job = argument;
    const em_sizes *sizes = job->cpu->sizes;
    const int own_block = job->rows[row].position / sizes->block_tokens;
    const int first_forced = contenders(sizes, &job->rows[row]);
    for (int group = 0; group < sizes->kv_heads; group++) {
        int32_t *chosen = job->cpu->blocks + ((size_t)row * sizes->kv_heads + group) * sizes->chosen_blocks;
        int count = 0;
        if (first_forced > 0) {
            count = free_places(sizes);
            merge_parts(job, row, group);
            em_ranking_indices(chosen, ranking_of(job, row, 0, group), count);
        }
        for (int block = first_forced; count < sizes->chosen_blocks; block++)
            chosen[count++] = block <= own_block ? block : -1;
    }
}

void em_cpu_select_blocks(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    selection_job job = {cpu, cpu->batch.rows + step.first_row, &cpu->cache[step.layer].index_keys, 1};
    int most_contenders = 0;
    for (int row = 0; row < step.row_count; row++)
        most_contenders = EM_MAX(most_contenders, contenders(cpu->sizes, &job.rows[row]));
    if (most_contenders > 0) {
        job.parts = EM_MAX(1, EM_MIN(WANTED_TASKS / cpu->tile_count, most_contenders / MIN_PART_BLOCKS));
        em_threads_run(cpu->threads, rank_part, &job, cpu->tile_count * job.parts);
    }
    em_threads_run(cpu->threads, list_blocks, &job, step.row_count);
}
