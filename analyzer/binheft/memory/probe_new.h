/* Part of probe.c: operator new and delete, which jemalloc and tcmalloc serve without malloc. */

enum form { PLAIN = 0, ALIGNED = 1, NOTHROW = 2 };

/* Every form takes at most three words. */
typedef void *operator_function(uintptr_t, uintptr_t, uintptr_t);

struct operator {
    const char *name;
    operator_function *next; /* None in a C program, though it may load C++ later. */
    enum { OF_CXX_RUNTIME, OF_ALLOCATOR, FOREIGN } home;
};

/* Each takes the name's variants for an object and for an array. */
#define NEW_FORMS(each) \
    each(m, PLAIN) each(mRKSt9nothrow_t, NOTHROW) each(mSt11align_val_t, ALIGNED) \
    each(mSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)
#define DELETE_FORMS(each) \
    each(Pv) each(Pvm) each(PvRKSt9nothrow_t) each(PvSt11align_val_t) each(PvmSt11align_val_t) \
    each(PvSt11align_val_tRKSt9nothrow_t)

/* When memory runs out, only the operator that the caller was linked with can throw. */
static operator_function *operator_of_caller(const char *name, uintptr_t caller) {
    Dl_info module;
    int entered = enter();
    void *handle = dladdr((void *)caller, &module) ? dlopen(module.dli_fname, RTLD_LAZY) : NULL;
    void *found = handle ? dlsym(handle, name) : NULL;
    if (entered)
        pthread_setspecific(inside, NULL);
    if (!found)
        __builtin_trap();
    return (operator_function *)found;
}

static void *call_new(struct operator *new, enum form form, uintptr_t size, uintptr_t second,
                      uintptr_t third, uintptr_t caller) {
    if (!new->next) {
        size_t alignment = form & ALIGNED ? second : 1;
        size_t taken = size > SIZE_MAX / 2 ? size : (size + !size + alignment - 1) & -alignment;
        void *block = form & ALIGNED ? next.memalign(alignment, taken) : next.malloc(taken);
        if (block || form & NOTHROW)
            return count_block(block, taken, 0, caller);
        return operator_of_caller(new->name, caller)(size, second, third);
    }
    if (new->home == OF_CXX_RUNTIME)
        return new->next(size, second, third);
    void *block = new->next(size, second, third);
    int counted = !block;
    LOCKED(counted |= is_live(block));
    /* Its memory may be a part of what it took from malloc, or none of it. */
    if (!counted && new->home == FOREIGN)
        LOCKED(state->report->flags |= FOREIGN_NEW);
    return counted ? block : count_block(block, size, 0, caller);
}

static void call_delete(struct operator *delete, uintptr_t block, uintptr_t second,
                        uintptr_t third) {
    if (!delete->next || delete->home != OF_CXX_RUNTIME)
        LOCKED(forget((void *)block));
    if (delete->next)
        delete->next(block, second, third);
    else
        next.free((void *)block);
}

#define DEFINE_NEW(name, form) \
    static struct operator operator##name = {#name}; \
    EXPORT void *name(uintptr_t size, uintptr_t second, uintptr_t third) { \
        prepare(); \
        return call_new(&operator##name, form, size, second, third, CALLER); \
    }
#define DEFINE_DELETE(name) \
    static struct operator operator##name = {#name}; \
    EXPORT void name(uintptr_t block, uintptr_t second, uintptr_t third) { \
        prepare(); \
        call_delete(&operator##name, block, second, third); \
    }
#define DEFINE_NEWS(rest, form) DEFINE_NEW(_Znw##rest, form) DEFINE_NEW(_Zna##rest, form)
#define DEFINE_DELETES(rest) DEFINE_DELETE(_Zdl##rest) DEFINE_DELETE(_Zda##rest)
NEW_FORMS(DEFINE_NEWS)
DELETE_FORMS(DEFINE_DELETES)

static void *module_of(void *address) {
    Dl_info module;
    return address && dladdr(address, &module) ? module.dli_fbase : NULL;
}

static void find_operators(void) {
#define LIST_NEWS(rest, form) &operator_Znw##rest, &operator_Zna##rest,
#define LIST_DELETES(rest) &operator_Zdl##rest, &operator_Zda##rest,
    static struct operator *const all[] = {NEW_FORMS(LIST_NEWS) DELETE_FORMS(LIST_DELETES)};
    void *allocator = module_of(next.malloc);
    void *runtime = module_of(dlsym(RTLD_NEXT, "_ZSt15set_new_handlerPFvvE"));
    for (size_t at = 0; at < sizeof all / sizeof *all; at++) {
        all[at]->next = (operator_function *)dlsym(RTLD_NEXT, all[at]->name);
        void *home = module_of(all[at]->next);
        all[at]->home =
            home == allocator ? OF_ALLOCATOR : home == runtime ? OF_CXX_RUNTIME : FOREIGN;
    }
    /* The program must not find our failures there. */
    dlerror();
}
