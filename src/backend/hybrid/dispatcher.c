#include "backend/hybrid/dispatcher.h"

#include "backend/cpu/cpu.h"
#include "base/error.h"

#include <stdlib.h>

// So few rows are fetched with the routing, since a second trip would cost more than they do.
enum { FEW_ROWS = 8 };

emtri_status em_dispatcher_create(em_dispatcher *dispatcher, em_expert_host *host, em_backend *backend, int first_layer,
                                  int end_layer, uint64_t cache_bytes, emtri_error *error) {
    const int experts = host->model->sizes.experts;
    *dispatcher = (em_dispatcher){.host = host, .backend = backend, .end_layer = end_layer};
    dispatcher->demands = calloc(experts, sizeof *dispatcher->demands);
    dispatcher->order = calloc(experts, sizeof *dispatcher->order);
    dispatcher->taken = calloc(experts, sizeof *dispatcher->taken);
    if (!dispatcher->demands || !dispatcher->order || !dispatcher->taken)
        return EM_OUT_OF_MEMORY(error);
    backend->dispatcher = dispatcher;
    if (backend == host->cpu)
        return EMTRI_OK;
    return em_card_cache_create(&dispatcher->cache, backend, em_card_range(host->model, first_layer, end_layer),
                                &host->usage, cache_bytes, error);
}

void em_dispatcher_free(em_dispatcher *dispatcher) {
    em_card_cache_free(&dispatcher->cache);
    free(dispatcher->demands);
    free(dispatcher->order);
    free(dispatcher->taken);
}

// Fills `demands` with the step's experts, ascending, and gives their number.
static int note_demands(em_dispatcher *self, em_step step, const int32_t *chosen) {
    em_usage *usage = &self->host->usage;
    const em_sizes *sizes = usage->sizes;
    em_usage_note(usage, step, chosen);
    for (int expert = 0; expert < sizes->experts; expert++)
        self->demands[expert] =
            (em_demand){.expert = expert, .score = em_usage_score(usage, em_entry_of(sizes, step.layer, expert))};
    for (size_t choice = 0; choice < (size_t)step.row_count * sizes->experts_used; choice++)
        self->demands[chosen[choice]].rows++;
    int count = 0;
    for (int expert = 0; expert < sizes->experts; expert++)
        if (self->demands[expert].rows > 0)
            self->demands[count++] = self->demands[expert];
    self->host->stats.needed += count;
    return count;
}

// Then the next layer will do so too, and its experts can be fetched before its router has spoken.
static bool uses_nearly_all(const em_dispatcher *self, em_step step, int demand_count) {
    return step.row_count > FEW_ROWS && 8 * demand_count >= 7 * self->host->model->sizes.experts;
}

// Asks for the demands. From number `first_free` on, those in RAM come first.
static void request(em_dispatcher *self, int layer, int first_free, int count) {
    em_store *store = self->host->store;
    int listed = 0;
    for (int i = 0; i < count; i++)
        if (i < first_free || em_store_holds(store, layer, self->demands[i].expert))
            self->order[listed++] = self->demands[i].expert;
    for (int i = first_free; i < count; i++)
        if (!em_store_holds(store, layer, self->demands[i].expert))
            self->order[listed++] = self->demands[i].expert;
    em_store_request(store, layer, self->order, listed);
}

static void compute_on_cpu(em_dispatcher *self, em_step step, int count) {
    em_backend *cpu = self->host->cpu;
    for (int done = 0; done < count;) {
        const int taken = em_store_take(self->host->store, self->taken, count - done);
        cpu->steps->add_experts(cpu, step, self->taken, taken);
        done += taken;
    }
    cpu->steps->end_experts(cpu, step, NULL);
    self->host->stats.on_cpu += count;
}

static void dispatch_on_cpu(em_dispatcher *self, em_step step) {
    em_backend *cpu = self->backend;
    const int count = note_demands(self, step, cpu->steps->read_routing(cpu, step, false).experts);
    const bool any_order = step.row_count * self->host->model->sizes.experts_used <= EM_UNORDERED_CHOICES;
    request(self, step.layer, any_order ? 0 : count, count);
    cpu->steps->begin_experts(cpu, step);
    cpu->steps->add_experts(cpu, step, self->taken, 0);
    compute_on_cpu(self, step, count);
    if (uses_nearly_all(self, step, count) && step.layer + 1 < self->end_layer)
        em_store_read_ahead(self->host->store, step.layer + 1);
}

// Leaves only the misses in `demands`, and the slots of the others in `order`. It gives the number of misses.
static int set_hits_apart(em_dispatcher *self, int layer, int count) {
    int miss_count = 0;
    for (int i = 0; i < count; i++) {
        const int slot = em_slots_find(&self->cache.slots, layer, self->demands[i].expert);
        if (slot == EM_NO_SLOT)
            self->demands[miss_count++] = self->demands[i];
        else
            self->order[i - miss_count] = slot;
    }
    return miss_count;
}

// Even with no hit, this sets the shared expert going.
static void run_hits(em_dispatcher *self, em_step step, int count) {
    int done = 0;
    do {
        em_card_cache_run(&self->cache, step, self->order + done, EM_MIN(count - done, EM_WAVE_EXPERTS));
        done += EM_WAVE_EXPERTS;
    } while (done < count);
}

static void upload(em_dispatcher *self, int slot, int layer, em_expert expert) {
    em_card_cache_upload(&self->cache, slot, layer, expert);
    const double seconds =
        self->rates.upload_seconds_per_byte * (double)em_expert_bytes(&self->host->model->layers[layer]);
    const double now = emtri_seconds();
    self->link_free_at = EM_MAX(self->link_free_at, now) + seconds;
    self->host->stats.uploads++;
}

// Gives the slot, which is locked.
static int upload_to_victim(em_dispatcher *self, int layer, em_expert expert) {
    const int slot = em_slots_victim(&self->cache.slots, layer);
    upload(self, slot, layer, expert);
    self->cache.slots.all[slot].hold = EM_SLOT_LOCKED;
    return slot;
}

static void unlock(em_dispatcher *self, const int *slots, int count) {
    for (int i = 0; i < count; i++)
        self->cache.slots.all[slots[i]].hold = EM_SLOT_OPEN;
}

// A wave avoids the slots of the one before, so that it arrives while that one is computed.
static void upload_and_run(em_dispatcher *self, em_step step, int count) {
    em_backend *card = self->backend;
    const int class_slots = em_slots_class_of(&self->cache.slots, step.layer)->slot_count;
    const int wave_limit = EM_MAX(1, EM_MIN(EM_WAVE_EXPERTS, class_slots / 2));
    int *slots = self->order;
    int locked_from = 0;
    for (int done = 0; done < count;) {
        const int wave = em_store_take(self->host->store, self->taken, EM_MIN(wave_limit, count - done));
        for (int i = 0; i < wave; i++)
            slots[done + i] = upload_to_victim(self, step.layer, self->taken[i]);
        em_card_cache_run(&self->cache, step, slots + done, wave);
        // The store may reuse their memory as soon as more is taken.
        if (self->host->on_disk)
            card->memory->wait_for(card, self->cache.marks[slots[done + wave - 1]].filled);
        unlock(self, slots + locked_from, done - locked_from);
        locked_from = done;
        done += wave;
    }
    unlock(self, slots + locked_from, count - locked_from);
}

// Keeps the link busy during the next layer's attention.
static int upload_ahead(em_dispatcher *self, int layer, int wanted) {
    if (layer >= self->end_layer)
        return 0;
    const int most = EM_MIN(wanted, em_slots_class_of(&self->cache.slots, layer)->slot_count / 2);
    int count = 0;
    for (int expert = 0; expert < self->host->model->sizes.experts && count < most; expert++)
        if (em_slots_find(&self->cache.slots, layer, expert) == EM_NO_SLOT)
            self->order[count++] = upload_to_victim(self, layer, em_store_locate(self->host->store, layer, expert));
    unlock(self, self->order, count);
    return count;
}

// While the CPU computes these experts, an idle link can bring the most promising of them for later tokens.
static void admit(em_dispatcher *self, int layer, const em_demand *demands, int count, double cpu_seconds) {
    const double step_ends_at = emtri_seconds() + cpu_seconds;
    for (int i = 0; i < count && self->link_free_at < step_ends_at; i++) {
        const int victim = em_slots_victim(&self->cache.slots, layer);
        if (!em_slots_would_gain(&self->cache.slots, victim, demands[i].score))
            return;
        upload(self, victim, layer, em_store_locate(self->host->store, layer, demands[i].expert));
    }
}

static em_split_costs costs_of(const em_dispatcher *self, em_step step) {
    const emtri_model *model = self->host->model;
    const double backlog_seconds = self->link_free_at - emtri_seconds();
    return (em_split_costs){.rates = self->rates,
                            .expert_bytes = em_expert_bytes(&model->layers[step.layer]),
                            .row_bytes = 2 * sizeof(float) * step.row_count * model->sizes.width,
                            .backlog_seconds = EM_MAX(backlog_seconds, 0)};
}

static void dispatch_on_card(em_dispatcher *self, em_step step) {
    em_expert_host *host = self->host;
    em_backend *card = self->backend;
    const bool few_rows = step.row_count <= FEW_ROWS;
    em_routing routing = card->steps->read_routing(card, step, few_rows);
    const int count = note_demands(self, step, routing.experts);
    const int misses = set_hits_apart(self, step.layer, count);
    const em_split_costs costs = costs_of(self, step);
    const int uploads = em_split(self->demands, misses, &costs);
    const int for_cpu = misses - uploads;
    if (for_cpu > 0 && !few_rows)
        routing = card->steps->read_routing(card, step, true);
    host->stats.found_on_gpu += EM_MAX(count - misses - self->uploaded_ahead, 0);

    card->steps->begin_experts(card, step);
    run_hits(self, step, count - misses);
    request(self, step.layer, uploads, misses);
    upload_and_run(self, step, uploads);
    const bool streams = uses_nearly_all(self, step, count);
    const bool link_is_free_of_cpu = host->pinned && !host->on_disk;
    const int ahead = streams && link_is_free_of_cpu ? (uploads + self->uploaded_ahead) / 2 : 0;
    self->uploaded_ahead = upload_ahead(self, step.layer + 1, ahead);
    if (!streams && link_is_free_of_cpu && self->cache.keeps)
        admit(self, step.layer, self->demands + uploads, for_cpu,
              em_cpu_seconds(self->demands + uploads, for_cpu, &costs));

    if (for_cpu > 0) {
        em_cpu_take_routing(host->cpu, step, &routing);
        compute_on_cpu(self, step, for_cpu);
    }
    card->steps->end_experts(card, step, for_cpu > 0 ? em_cpu_read_update(host->cpu) : NULL);
    if (streams && step.layer + 1 < self->end_layer)
        em_store_read_ahead(host->store, step.layer + 1);
}

void em_run_experts(em_backend *backend, em_step step) {
    em_dispatcher *dispatcher = backend->dispatcher;
    if (!dispatcher || step.layer >= dispatcher->end_layer) {
        backend->steps->begin_experts(backend, step);
        backend->steps->end_experts(backend, step, NULL);
    } else if (backend == dispatcher->host->cpu) {
        dispatch_on_cpu(dispatcher, step);
    } else {
        dispatch_on_card(dispatcher, step);
    }
}
