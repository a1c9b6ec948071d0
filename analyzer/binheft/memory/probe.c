/* Preloaded to count allocations, and bytes zeroed and copied, by caller.

   The counts live in a mapped file, one for each process, so they outlast _exit, exec and
   SIGKILL, and can be read while the program runs. The probe never uses the heap and has no
   thread-local variables, which would make the loader's own allocations larger. */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER ((uintptr_t)__builtin_return_address(0))
#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

char *getenv(const char *name);

enum { FRAMES = 8, MAX_SITES = 1 << 18, MAX_RANGES = 4096, PATH_SIZE = 4096 };

/* probe.py reads these two. */
struct site {
    uint64_t allocations, allocated, zeroed, copied, maps_copy, frames[FRAMES];
};
struct report {
    uint64_t site_count, live, peak, exhausted;
    char program[PATH_SIZE];
    struct site sites[MAX_SITES]; /* The first takes what does not fit. */
};

struct block {
    uintptr_t address;
    size_t size;
};

struct range {
    uintptr_t start, end;
    int executable, cxx_runtime;
};

/* All zero in the child of a fork, which so starts a report of its own, with the lock free. */
static struct state {
    int lock, opened;
    struct report *report;
    char path[PATH_SIZE];
    size_t stem_length;
    struct block *blocks;
    size_t block_count, block_slots;
    uint64_t maps_copies;
    size_t range_count;
    struct range ranges[MAX_RANGES];
    uint32_t site_index[2 * MAX_SITES];
} *state;

static struct {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void (*free)(void *);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*valloc)(size_t);
    void *(*pvalloc)(size_t);
    void *(*memset)(void *, int, size_t);
    void *(*memmove)(void *, const void *, size_t);
    int (*dlclose)(void *);
} next;

static char folder[PATH_SIZE - 64];
static pthread_key_t inside;

/* Serves dlsym, which in older C libraries allocates while we are looking for the allocator. */
static _Alignas(16) char early_heap[4096];
static size_t early_used;

static void *allocate_early(size_t size) {
    if (size > sizeof early_heap - early_used)
        return NULL;
    void *block = early_heap + early_used;
    early_used += (size + 15) & ~(size_t)15;
    return block;
}

static int is_early(void *block) {
    return (uintptr_t)block - (uintptr_t)early_heap < sizeof early_heap;
}

static void *reserve(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static size_t append(char *text, size_t length, size_t room, const char *more) {
    while (*more && length + 1 < room)
        text[length++] = *more++;
    text[length] = 0;
    return length;
}

static void wipe_state(void) { madvise(state, sizeof *state, MADV_DONTNEED); }

/* The first call comes from the loader or a constructor, before there is a second thread. */
static void prepare(void) {
    static int begun;
    if (begun)
        return;
    begun = 1;
#define FIND(name) next.name = (__typeof__(next.name))dlsym(RTLD_NEXT, #name)
    FIND(memset), FIND(memmove), FIND(free), FIND(realloc), FIND(calloc), FIND(malloc);
    FIND(memalign), FIND(aligned_alloc), FIND(posix_memalign), FIND(valloc), FIND(pvalloc);
    FIND(dlclose);
    const char *chosen = getenv("BINHEFT_PROBE");
    if (!chosen || pthread_key_create(&inside, NULL))
        return;
    append(folder, 0, sizeof folder, chosen);
    struct state *fresh = reserve(sizeof *state);
    if (fresh && madvise(fresh, sizeof *state, MADV_WIPEONFORK))
        pthread_atfork(NULL, NULL, wipe_state);
    state = fresh;
}

/* Direct system calls, since the C library's wrappers are points where a thread can be cancelled. */
static int open_file(const char *path, int flags) {
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

static int open_own(const char *suffix, int flags) {
    append(state->path, state->stem_length, PATH_SIZE, suffix);
    return open_file(state->path, flags | O_CREAT);
}

static void open_report(void) {
    state->opened = 1;
    size_t length = append(state->path, append(state->path, 0, PATH_SIZE, folder), PATH_SIZE, "/");
    int file;
    /* A process that executes another program keeps its id, and needs a second name. */
    uint64_t name = (uint64_t)getpid() << 24;
    do {
        for (int digit = 0; digit < 14; digit++)
            state->path[length + digit] = "0123456789abcdef"[name >> (52 - 4 * digit) & 15];
        state->stem_length = length + 14;
        file = open_own(".counts", O_RDWR | O_EXCL);
        name++;
    } while (file < 0 && errno == EEXIST);
    if (file < 0)
        return;
    struct report *report = MAP_FAILED;
    if (!ftruncate(file, sizeof *report))
        report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    syscall(SYS_close, file);
    if (report == MAP_FAILED)
        return;
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", report->program, PATH_SIZE - 1);
    report->site_count = 1;
    state->report = report;
}

/* Saves /proc/self/maps, from which addresses get their names later, and notes where code is. */
static void copy_maps(void) {
    static char text[4096];
    int maps = open_file("/proc/self/maps", O_RDONLY), copy = open_own(".maps", O_WRONLY | O_APPEND);
    struct range range = {0};
    int field = 0;
    long length;
    state->range_count = 0;
    while ((length = syscall(SYS_read, maps, text, sizeof text)) > 0) {
        syscall(SYS_write, copy, text, length);
        for (long at = 0; at < length; at++) {
            char letter = text[at];
            if (letter == '\n') {
                if (range.executable && state->range_count < MAX_RANGES)
                    state->ranges[state->range_count++] = range;
                range = (struct range){0};
                field = 0;
            } else if (letter == ' ' || (letter == '-' && !field)) {
                field++;
            } else if (field < 2) {
                uintptr_t *bound = field ? &range.end : &range.start;
                *bound = *bound * 16 + (letter <= '9' ? letter - '0' : letter - 'a' + 10);
            } else {
                range.executable |= field == 2 && letter == 'x';
                /* As in libstdc++ and libc++. A wrong guess costs only time. */
                range.cxx_runtime |= letter == '+';
            }
        }
    }
    syscall(SYS_write, copy, "", 1);
    syscall(SYS_close, maps);
    syscall(SYS_close, copy);
    state->maps_copies++;
}

static struct range *code_at(uintptr_t address) {
    for (size_t at = 0; at < state->range_count; at++)
        if (state->ranges[at].start < address && address <= state->ranges[at].end)
            return &state->ranges[at];
    return NULL;
}

static int is_cxx_runtime(uintptr_t address) {
    if (!code_at(address) && state->range_count < MAX_RANGES)
        copy_maps();
    struct range *range = code_at(address);
    return range && range->cxx_runtime;
}

static size_t scatter(uint64_t key) { return (size_t)(key * 0x9E3779B97F4A7C15u >> 29); }

static struct site *site_of(const uint64_t *frames) {
    struct report *report = state->report;
    uint64_t key = 0;
    for (int depth = 0; depth < FRAMES; depth++)
        key = key * 0x100000001B3u + frames[depth];
    size_t slot = scatter(key) % (2 * MAX_SITES);
    for (; state->site_index[slot]; slot = (slot + 1) % (2 * MAX_SITES)) {
        struct site *site = &report->sites[state->site_index[slot]];
        int depth = 0;
        while (depth < FRAMES && site->frames[depth] == frames[depth])
            depth++;
        if (depth == FRAMES)
            return site;
    }
    if (report->site_count == MAX_SITES)
        return &report->sites[0];
    struct site *site = &report->sites[report->site_count];
    int known = 1;
    for (int depth = 0; depth < FRAMES; depth++) {
        site->frames[depth] = frames[depth];
        known &= !frames[depth] || code_at(frames[depth]);
    }
    if (!known)
        copy_maps();
    site->maps_copy = state->maps_copies - 1;
    state->site_index[slot] = (uint32_t)report->site_count++;
    return site;
}

/* The sizes of live blocks: open addressing, at most half full. */
static struct block *slot_of(uintptr_t address) {
    size_t mask = state->block_slots - 1, slot = scatter(address) & mask;
    while (state->blocks[slot].address && state->blocks[slot].address != address)
        slot = (slot + 1) & mask;
    return &state->blocks[slot];
}

static int grow_blocks(void) {
    size_t old_slots = state->block_slots, slots = old_slots ? 2 * old_slots : 4096;
    struct block *old = state->blocks, *blocks = reserve(slots * sizeof *blocks);
    if (!blocks)
        return 0;
    state->blocks = blocks;
    state->block_slots = slots;
    for (size_t slot = 0; slot < old_slots; slot++)
        if (old[slot].address)
            *slot_of(old[slot].address) = old[slot];
    if (old)
        munmap(old, old_slots * sizeof *old);
    return 1;
}

static void remember(void *address, size_t size) {
    struct report *report = state->report;
    if (2 * state->block_count >= state->block_slots && !grow_blocks()) {
        report->exhausted = 1;
        return;
    }
    struct block *block = slot_of((uintptr_t)address);
    state->block_count += !block->address;
    report->live += size;
    report->live -= block->size;
    *block = (struct block){(uintptr_t)address, size};
    if (report->live > report->peak)
        report->peak = report->live;
}

static size_t forget(void *address) {
    if (!state->block_count)
        return 0;
    struct block *blocks = state->blocks, *block = slot_of((uintptr_t)address);
    size_t size = block->size, mask = state->block_slots - 1, hole = block - blocks;
    if (!block->address)
        return 0;
    /* Move up the entries that had to step over this one. */
    for (size_t slot = (hole + 1) & mask; blocks[slot].address; slot = (slot + 1) & mask)
        if (((slot - scatter(blocks[slot].address)) & mask) >= ((slot - hole) & mask)) {
            blocks[hole] = blocks[slot];
            hole = slot;
        }
    blocks[hole] = (struct block){0, 0};
    state->block_count--;
    state->report->live -= size;
    return size;
}

/* False for calls made by the probe itself, or by a signal handler that has interrupted it. */
static int enter(void) {
    if (!state || pthread_getspecific(inside))
        return 0;
    pthread_setspecific(inside, &inside);
    return 1;
}

/* False when this process has no report to write to. */
static int lock(void) {
    while (__atomic_exchange_n(&state->lock, 1, __ATOMIC_ACQUIRE))
        sched_yield();
    if (!state->opened)
        open_report();
    return state->report != NULL;
}

static void unlock(void) { __atomic_store_n(&state->lock, 0, __ATOMIC_RELEASE); }

static void leave(int error) {
    unlock();
    pthread_setspecific(inside, NULL);
    errno = error;
}

/* Runs `statement` under the lock, and leaves errno as it was. */
#define LOCKED(statement) \
    do { \
        if (enter()) { \
            int error = errno; \
            if (lock()) \
                statement; \
            leave(error); \
        } \
    } while (0)

struct stack {
    uint64_t frames[FRAMES];
    int depth;
};

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    struct stack *stack = argument;
    uintptr_t address = _Unwind_GetIP(context);
    /* The frames below the known caller are the probe's own. */
    if (stack->depth || address == stack->frames[0])
        stack->frames[stack->depth++] = address;
    return stack->depth < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void *count_block(void *block, size_t size, size_t zeroed, uintptr_t caller) {
    if (!block || !enter())
        return block;
    int error = errno;
    /* Often the caller is only operator new. Unwind before locking: it may take the loader's lock. */
    struct stack stack = {{caller}, 0};
    _Unwind_Backtrace(add_frame, &stack);
    if (lock()) {
        struct site *site = site_of(stack.frames);
        site->allocations++;
        site->allocated += size;
        site->zeroed += zeroed;
        remember(block, size);
    }
    leave(error);
    return block;
}

static void count_bytes(size_t zeroed, size_t copied, uintptr_t caller) {
    if (!(zeroed || copied) || !enter())
        return;
    int error = errno;
    if (lock()) {
        struct stack stack = {{caller}, 0};
        /* These calls are too frequent to unwind them all; std::string's say nothing otherwise. */
        if (is_cxx_runtime(caller)) {
            unlock();
            _Unwind_Backtrace(add_frame, &stack);
            lock();
        }
        struct site *site = site_of(stack.frames);
        site->zeroed += zeroed;
        site->copied += copied;
    }
    leave(error);
}

__attribute__((constructor)) static void start(void) {
    prepare();
    /* A program that never allocates still gets a report. */
    LOCKED((void)0);
}

EXPORT void *malloc(size_t size) {
    prepare();
    return next.malloc ? count_block(next.malloc(size), size, 0, CALLER) : allocate_early(size);
}

EXPORT void *calloc(size_t count, size_t size) {
    prepare();
    if (!next.calloc)
        return allocate_early(count * size);
    return count_block(next.calloc(count, size), count * size, count * size, CALLER);
}

EXPORT void free(void *block) {
    prepare();
    if (!block || is_early(block) || !next.free)
        return;
    LOCKED(forget(block));
    next.free(block);
}

EXPORT void *realloc(void *old, size_t size) {
    prepare();
    /* Forget it first: once it is freed, another thread may be given the same address. */
    size_t old_size = 0;
    if (old)
        LOCKED(old_size = forget(old));
    void *block = next.realloc(old, size);
    if (!block && size && old_size)
        LOCKED(remember(old, old_size));
    return count_block(block, size, 0, CALLER);
}

EXPORT void *memalign(size_t alignment, size_t size) {
    prepare();
    return count_block(next.memalign(alignment, size), size, 0, CALLER);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    prepare();
    return count_block(next.aligned_alloc(alignment, size), size, 0, CALLER);
}

EXPORT void *valloc(size_t size) {
    prepare();
    return count_block(next.valloc(size), size, 0, CALLER);
}

EXPORT void *pvalloc(size_t size) {
    prepare();
    return count_block(next.pvalloc(size), size, 0, CALLER);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    prepare();
    int failure = next.posix_memalign(block, alignment, size);
    if (!failure)
        count_block(*block, size, 0, CALLER);
    return failure;
}

static void *fill(void *to, int value, size_t size, uintptr_t caller) {
    if (!next.memset) {
        for (size_t at = 0; at < size; at++)
            ((volatile char *)to)[at] = (char)value;
        return to;
    }
    count_bytes((unsigned char)value ? 0 : size, 0, caller);
    return next.memset(to, value, size);
}

/* Always memmove: programs linked before glibc 2.14 were promised that of memcpy. */
static void *copy(void *to, const void *from, size_t size, uintptr_t caller) {
    if (!next.memmove) {
        for (size_t step = 0; step < size; step++) {
            size_t at = (uintptr_t)to < (uintptr_t)from ? step : size - 1 - step;
            ((volatile char *)to)[at] = ((const char *)from)[at];
        }
        return to;
    }
    count_bytes(0, size, caller);
    return next.memmove(to, from, size);
}

static size_t fortified(size_t size, size_t room) {
    if (size > room)
        __builtin_trap();
    return size;
}

EXPORT void *memset(void *to, int value, size_t size) {
    prepare();
    return fill(to, value, size, CALLER);
}

EXPORT void *memcpy(void *to, const void *from, size_t size) {
    prepare();
    return copy(to, from, size, CALLER);
}

EXPORT void *memmove(void *to, const void *from, size_t size) {
    prepare();
    return copy(to, from, size, CALLER);
}

EXPORT void *__memset_chk(void *to, int value, size_t size, size_t room) {
    prepare();
    return fill(to, value, fortified(size, room), CALLER);
}

EXPORT void *__memcpy_chk(void *to, const void *from, size_t size, size_t room) {
    prepare();
    return copy(to, from, fortified(size, room), CALLER);
}

EXPORT void *__memmove_chk(void *to, const void *from, size_t size, size_t room) {
    prepare();
    return copy(to, from, fortified(size, room), CALLER);
}

static void forget_addresses(void) {
    state->range_count = 0;
    next.memset(state->site_index, 0, sizeof state->site_index);
}

EXPORT int dlclose(void *library) {
    prepare();
    int failure = next.dlclose(library);
    /* The next library may be loaded at the same addresses. */
    LOCKED(forget_addresses());
    return failure;
}
