/* Part of probe.c: the blocks and mappings that are live, each with its site.

   These tables are private memory, so the child of a fork has them as they were at the fork.
   Everything here is called with the lock held. */

/* Much of a block this large may never be touched, so its resident pages are counted. */
enum { LARGE_BLOCK = 64 << 10, MAX_REGIONS = 1 << 18 };

struct block {
    uintptr_t address;
    uint64_t size : 44, site : 20;
};

/* Open addressing, at most half full. */
static struct table {
    size_t slots, count;
    struct block blocks[];
} *table;

enum { MAPPING, BLOCK, THREAD_STACK };

/* probe.py reads these from the process's memory. */
static struct region {
    uint64_t start, end;
    uint32_t site, kind;
} regions[MAX_REGIONS]; /* The highest first, as the kernel hands out addresses downwards. */
static size_t region_count;

static size_t whole_pages(size_t size) {
    return (size + getpagesize() - 1) & -(size_t)getpagesize();
}

static size_t first_region_below(uintptr_t address) {
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle].start < address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void add_region(struct region region) {
    if (region_count == MAX_REGIONS)
        return;
    size_t at = first_region_below(region.start);
    next.memmove(regions + at + 1, regions + at, (region_count - at) * sizeof region);
    regions[at] = region;
    state->report->region_count = ++region_count;
}

/* Leaves only what lies outside these addresses. False if nothing lay inside. */
static int cut_regions(uintptr_t start, uintptr_t end) {
    size_t first = first_region_below(end), stop = first;
    while (stop < region_count && regions[stop].end > start)
        stop++;
    if (stop == first)
        return 0;
    struct region above = regions[first], below = regions[stop - 1];
    next.memmove(regions + first, regions + stop, (region_count - stop) * sizeof above);
    state->report->region_count = region_count -= stop - first;
    above.start = end, below.end = start;
    if (above.start < above.end)
        add_region(above);
    if (below.start < below.end)
        add_region(below);
    return 1;
}

static struct block *slot_of(struct table *in, uintptr_t address) {
    size_t mask = in->slots - 1, slot = scatter(address) & mask;
    while (in->blocks[slot].address && in->blocks[slot].address != address)
        slot = (slot + 1) & mask;
    return &in->blocks[slot];
}

static size_t table_bytes(size_t slots) {
    return whole_pages(sizeof *table + slots * sizeof(struct block));
}

/* The new table is whole before it is used, since another thread may fork at any moment. */
static int grow_table(void) {
    struct table *old = table;
    size_t slots = old ? 2 * old->slots : 4096;
    struct table *grown = reserve(table_bytes(slots));
    if (!grown)
        return 0;
    *grown = (struct table){slots, old ? old->count : 0};
    for (size_t slot = 0; old && slot < old->slots; slot++)
        if (old->blocks[slot].address)
            *slot_of(grown, old->blocks[slot].address) = old->blocks[slot];
    __atomic_store_n(&table, grown, __ATOMIC_RELEASE);
    state->report->own_bytes += table_bytes(slots);
    if (old) {
        next.munmap(old, table_bytes(slots / 2));
        state->report->own_bytes -= table_bytes(slots / 2);
    }
    return 1;
}

static int is_live(void *address) { return table && slot_of(table, (uintptr_t)address)->address; }

/* A tracer that wants the peak stops us at each call that gives memory back, but by then the
   blocks are forgotten. So make an empty such call first, if the process may have grown. */
static void offer_reading(size_t size) {
    static uint64_t highest, faults;
    struct rusage usage;
    if (size < LARGE_BLOCK && state->report->highest <= highest + highest / 256)
        return;
    highest = state->report->highest;
    if (!getrusage(RUSAGE_SELF, &usage) && (uint64_t)usage.ru_minflt != faults)
        madvise(NULL, 0, MADV_NORMAL);
    faults = usage.ru_minflt;
}

/* Returns the block, or one with no address if it was not known. */
static struct block forget(void *address) {
    if (!is_live(address))
        return (struct block){0};
    struct block *blocks = table->blocks, *found = slot_of(table, (uintptr_t)address);
    struct block block = *found;
    size_t mask = table->slots - 1, hole = found - blocks;
    offer_reading(block.size);
    /* Move up the entries that had to step over this one. */
    for (size_t slot = (hole + 1) & mask; blocks[slot].address; slot = (slot + 1) & mask)
        if (((slot - scatter(blocks[slot].address)) & mask) >= ((slot - hole) & mask)) {
            blocks[hole] = blocks[slot];
            hole = slot;
        }
    blocks[hole] = (struct block){0};
    table->count--;
    add_live(block.site, -(int64_t)block.size);
    if (block.size >= LARGE_BLOCK)
        cut_regions(block.address, block.address + block.size);
    return block;
}

static void remember(struct block block) {
    forget((void *)block.address);
    if ((!table || 2 * table->count >= table->slots) && !grow_table()) {
        state->report->flags |= EXHAUSTED;
        return;
    }
    *slot_of(table, block.address) = block;
    table->count++;
    add_live(block.site, block.size);
    if (block.size >= LARGE_BLOCK) {
        cut_regions(block.address, block.address + block.size);
        add_region((struct region){block.address, block.address + block.size, block.site, BLOCK});
    }
}

/* A parent only adds sites and frames, so those that the child inherited stay as they were. */
static uint32_t adopt_site(const struct report *parent, uint32_t index, uint32_t *adopted) {
    if (!adopted[index]) {
        struct stack stack = {0};
        for (uint32_t at = parent->sites[index].frame; at; at = parent->frames[at].caller)
            stack.frames[stack.depth++] = parent->frames[at].address;
        adopted[index] = site_of(&stack);
    }
    return adopted[index];
}

/* In the child of a fork, what was inherited is live too, though it did not allocate it. */
static void begin_live(void) {
    static struct report *latest;
    struct report *parent = latest, *report = latest = state->report;
    if (!report) {
        if ((latest = parent))
            __atomic_or_fetch(&parent->flags, LOST_CHILD, __ATOMIC_RELAXED);
        return;
    }
    report->regions = (uintptr_t)regions;
    report->own_bytes = RULE_BYTES + whole_pages(sizeof *state);
    report->own_bytes += table ? table_bytes(table->slots) : 0;
    if (!parent)
        return;
    report->flags |= FORKED;
    size_t adopted_bytes = parent->site_count * sizeof(uint32_t);
    uint32_t *adopted = reserve(adopted_bytes);
    if (!adopted) {
        report->flags |= EXHAUSTED;
        return;
    }
    for (size_t slot = 0; table && slot < table->slots; slot++) {
        struct block *block = &table->blocks[slot];
        if (block->address) {
            block->site = adopt_site(parent, block->site, adopted);
            add_live(block->site, block->size);
        }
    }
    for (size_t at = 0; at < region_count; at++)
        regions[at].site = adopt_site(parent, regions[at].site, adopted);
    report->region_count = region_count;
    next.munmap(adopted, adopted_bytes);
    next.munmap(parent, sizeof *parent);
}
