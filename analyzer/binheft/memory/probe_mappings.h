/* Part of probe.c: anonymous memory that the program maps, and the stacks of its threads. */

static void add_mapping(struct stack *stack, uintptr_t start, size_t size, int flags) {
    cut_regions(start, start + size);
    /* What the allocator maps is counted as it hands it out. */
    if (flags & MAP_ANONYMOUS && find_code(stack->frames[0]) != code_at((uintptr_t)next.malloc)) {
        uint32_t site = site_of(stack);
        state->report->flags |= MAPPED;
        state->report->sites[site].mapped += flags & MAP_STACK ? 0 : size;
        add_region((struct region){start, start + size, site, MAPPING});
    }
}

static void *count_mapping(void *start, size_t size, int flags, uintptr_t caller) {
    struct stack stack;
    if (start != MAP_FAILED)
        THEN_LOCKED(take_stack(&stack, caller, flags & MAP_ANONYMOUS ? MAX_DEPTH : 1),
                    add_mapping(&stack, (uintptr_t)start, size, flags));
    return start;
}

EXPORT void *mmap(void *wanted, size_t size, int access, int flags, int file, off_t offset) {
    prepare();
    void *start = next.mmap(wanted, size, access, flags, file, offset);
    return count_mapping(start, whole_pages(size), flags, CALLER);
}

EXPORT void *sbrk(intptr_t size) {
    prepare();
    char *start = next.sbrk(size);
    if (size < 0 && start != MAP_FAILED)
        LOCKED(cut_regions((uintptr_t)(start + size), (uintptr_t)start));
    return size > 0 ? count_mapping(start, (size_t)size, MAP_ANONYMOUS, CALLER) : start;
}

#if defined __GLIBC__ && defined __LP64__
EXPORT __attribute__((alias("mmap"))) void *mmap64(void *, size_t, int, int, int, off64_t);
#endif

/* These two make the call under the lock: the region must be known until it is gone, for the
   tracer to read, and be forgotten before another thread is given its addresses. */
EXPORT int munmap(void *start, size_t size) {
    prepare();
    int failure = -1;
    LOCKED(if (!(failure = next.munmap(start, size)))
               cut_regions((uintptr_t)start, (uintptr_t)start + whole_pages(size)));
    return failure ? next.munmap(start, size) : 0;
}

EXPORT void *mremap(void *old, size_t old_size, size_t size, int flags, ...) {
    prepare();
    va_list rest;
    va_start(rest, flags);
    void *wanted = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL, *start = MAP_FAILED;
    va_end(rest);
    int known = 0;
    LOCKED(if ((start = next.mremap(old, old_size, size, flags, wanted)) != MAP_FAILED)
               known = cut_regions((uintptr_t)old, (uintptr_t)old + whole_pages(old_size)));
    /* A failure is repeated, for its errno. */
    if (start == MAP_FAILED)
        return next.mremap(old, old_size, size, flags, wanted);
    return count_mapping(start, whole_pages(size), known ? MAP_ANONYMOUS : 0, CALLER);
}

static void add_thread(struct stack *stack, uintptr_t end, size_t size) {
    cut_regions(end - size, end);
    add_region((struct region){end - size, end, site_of(stack), THREAD_STACK});
}

/* glibc keeps a thread's own record in the last page of its stack. It maps and unmaps those
   unseen, so the reader checks that this is still a mapping of its own. */
EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *wanted, void *(*run)(void *),
                          void *argument) {
    prepare();
    pthread_attr_t usual;
    pthread_attr_init(&usual);
    size_t size = 0;
    pthread_attr_getstacksize(wanted ? wanted : &usual, &size);
    void *lowest = NULL;
    size_t given;
    pthread_attr_getstack(wanted ? wanted : &usual, &lowest, &given);
    int failure = next.pthread_create(thread, wanted, run, argument);
    struct stack stack;
    /* A stack that the caller gave has its holder already. */
    if (!failure && !((uintptr_t)lowest + given))
        THEN_LOCKED(take_stack(&stack, CALLER, MAX_DEPTH),
                    add_thread(&stack, whole_pages((uintptr_t)*thread + 1), whole_pages(size)));
    return failure;
}
