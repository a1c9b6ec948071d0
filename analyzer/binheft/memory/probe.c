/* Preloaded to count allocations, mappings, and bytes zeroed and copied, by call stack.

   The probe never uses the heap and has no thread-local variables, which would make the loader's
   own allocations larger. */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER ((uintptr_t)__builtin_return_address(0))
#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

char *getenv(const char *name);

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
    void *(*mmap)(void *, size_t, int, int, int, off_t);
    void *(*mremap)(void *, size_t, size_t, int, ...);
    int (*munmap)(void *, size_t);
    void *(*sbrk)(intptr_t);
    int (*dlclose)(void *);
    int (*raise)(int);
    int (*pthread_create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
} next;

/* All of it resident, so that it can be told from the program's by its size. */
static void *reserve(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = next.mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

#include "probe_stack.h"

#include "probe_report.h"

#include "probe_live.h"

static pthread_key_t inside;
/* In a host whose own start is of no interest: nothing counts until it first stops itself. */
static int waiting;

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

static void wipe_state(void) { madvise(state, sizeof *state, MADV_DONTNEED); }

static void find_operators(void);

static void find_next(void) {
#define FIND(name) next.name = (__typeof__(next.name))dlsym(RTLD_NEXT, #name)
    FIND(memset), FIND(memmove), FIND(mmap), FIND(mremap), FIND(munmap), FIND(free);
    FIND(realloc), FIND(calloc), FIND(malloc), FIND(memalign), FIND(aligned_alloc);
    FIND(posix_memalign), FIND(valloc), FIND(pvalloc), FIND(dlclose), FIND(raise);
    FIND(pthread_create), FIND(sbrk);
    find_operators();
}

static void begin_counting(void) {
    const char *chosen = getenv("BINHEFT_PROBE");
    if (!chosen || pthread_key_create(&inside, NULL) || !prepare_stacks())
        return;
    append(folder, 0, sizeof folder, chosen);
    waiting = getenv("BINHEFT_PROBE_WAITS") && getsid(0) == getpid();
    struct state *fresh = reserve(sizeof *state);
    if (fresh && madvise(fresh, sizeof *state, MADV_WIPEONFORK))
        pthread_atfork(NULL, NULL, wipe_state);
    state = fresh;
}

/* The first calls come from the loader or a constructor, before there is a second thread. A
   sanitizer's come even before there is an environment. */
static void prepare(void) {
    static enum { NEW, FINDING, FOUND, READY } stage;
    if (stage == NEW)
        stage = FINDING, find_next(), stage = FOUND;
    if (stage == FOUND && environ)
        stage = READY, begin_counting();
}

/* False for calls made by the probe itself, or by a signal handler that has interrupted it. */
static int enter(void) {
    if (!state || waiting || pthread_getspecific(inside))
        return 0;
    pthread_setspecific(inside, &inside);
    return 1;
}

/* False when this process has no report to write to. */
static int lock(void) {
    while (__atomic_exchange_n(&state->lock, 1, __ATOMIC_ACQUIRE))
        sched_yield();
    if (!state->opened) {
        open_report();
        begin_live();
    }
    return state->report != NULL;
}

static void unlock(void) { __atomic_store_n(&state->lock, 0, __ATOMIC_RELEASE); }

/* Runs `first`, then `statement` under the lock, and leaves errno as it was. */
#define THEN_LOCKED(first, statement) \
    do { \
        if (enter()) { \
            int error = errno; \
            first; \
            if (lock()) { \
                statement; \
            } \
            unlock(); \
            pthread_setspecific(inside, NULL); \
            errno = error; \
        } \
    } while (0)
#define LOCKED(statement) THEN_LOCKED((void)0, statement)

static void add_block(struct stack *stack, void *address, size_t size, size_t zeroed) {
    uint32_t index = site_of(stack);
    struct site *site = &state->report->sites[index];
    site->allocations++;
    site->allocated += size;
    site->zeroed += zeroed;
    remember((struct block){(uintptr_t)address, size, index});
}

static void *count_block(void *block, size_t size, size_t zeroed, uintptr_t caller) {
    struct stack stack;
    if (block)
        THEN_LOCKED(take_stack(&stack, caller, MAX_DEPTH), add_block(&stack, block, size, zeroed));
    return block;
}

static void add_bytes(size_t zeroed, size_t copied, uintptr_t caller) {
    struct range *code = find_code(caller);
    struct stack stack;
    /* These calls are too frequent to unwind them all; std::string's say nothing otherwise. */
    if (code && code->cxx_runtime) {
        unlock();
        take_stack(&stack, caller, SHORT_DEPTH);
        lock();
    } else {
        take_stack(&stack, caller, 1);
    }
    struct site *site = &state->report->sites[site_of(&stack)];
    site->zeroed += zeroed;
    site->copied += copied;
}

static void count_bytes(size_t zeroed, size_t copied, uintptr_t caller) {
    if (zeroed || copied)
        LOCKED(add_bytes(zeroed, copied, caller));
}

__attribute__((constructor)) static void start(void) {
    prepare();
    /* A program that never allocates still gets a report, which lists its libraries. */
    LOCKED(copy_maps());
}

/* Untraced, only this tells an exit from an exec that lost the probe. */
__attribute__((destructor)) static void finish(void) {
    if (state && state->report && state->owner == getpid())
        __atomic_or_fetch(&state->report->flags, ENDED, __ATOMIC_RELAXED);
}

EXPORT void _exit(int status) {
    finish();
    for (;;)
        syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status) { _exit(status); }

EXPORT int raise(int number) {
    prepare();
    if (waiting && number == SIGSTOP) {
        waiting = 0;
        start();
    }
    return next.raise(number);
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

static void *resize(void *old, size_t size, uintptr_t caller) {
    /* Forget it first: once it is freed, another thread may be given the same address. */
    struct block known = {0};
    if (old)
        LOCKED(known = forget(old));
    void *block = next.realloc(old, size);
    if (!block && size && known.address)
        LOCKED(remember(known));
    return count_block(block, size, 0, caller);
}

EXPORT void *realloc(void *old, size_t size) {
    prepare();
    return resize(old, size, CALLER);
}

EXPORT void *reallocarray(void *old, size_t count, size_t size) {
    prepare();
    return resize(old, __builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size, CALLER);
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

#include "probe_mappings.h"
#include "probe_new.h"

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

EXPORT int dlclose(void *library) {
    prepare();
    int failure = next.dlclose(library);
    __atomic_add_fetch(&unloads, 1, __ATOMIC_RELAXED);
    LOCKED(state->range_count = 0);
    return failure;
}
