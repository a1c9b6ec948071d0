/* Part of probe.c: a process's report, which has a site for each call stack.

   It is a mapped file, so it outlasts _exit, exec and SIGKILL, and can be read while the program
   runs. Everything here is called with the lock held. */

enum { MAX_SITES = 1 << 20, MAX_FRAMES = 1 << 22, BUCKETS = 1 << 18 };
enum { MAX_RANGES = 4096, PATH_SIZE = 4096, SHORT_DEPTH = 8 };

/* probe.py reads these. */
enum { FORKED = 1, ENDED = 2, MAPPED = 4, EXHAUSTED = 8, FOREIGN_NEW = 16, SHORTENED = 32 };
enum { LOST_CHILD = 64 };

/* Frames form a tree, with the outermost at its root. The first stands for none. */
struct frame {
    uint64_t address;
    uint32_t caller, maps_copy, next, unloads;
};

struct site {
    uint64_t allocations, allocated, zeroed, copied, live;
    uint64_t mapped; /* All the anonymous memory that it has asked for, but for stacks. */
    /* What was live at the peak numbered `peak`. If there has been a later one, it was `live`. */
    uint64_t at_peak, peak;
    uint64_t key;
    uint32_t frame, next;
};

struct report {
    uint64_t flags, site_count, frame_count, live, highest, peaks;
    uint64_t regions, region_count, own_bytes; /* See probe_live.h. */
    char program[PATH_SIZE];
    struct site sites[MAX_SITES]; /* The first takes what does not fit. */
    struct frame frames[MAX_FRAMES];
    uint32_t site_buckets[BUCKETS], frame_buckets[BUCKETS];
};

struct range {
    uintptr_t start, end;
    int executable, cxx_runtime;
};

/* All zero in the child of a fork, which so starts a report of its own, with the lock free. */
static struct state {
    int lock, opened;
    pid_t owner; /* Not the child of a vfork, which shares all this. */
    struct report *report;
    char path[PATH_SIZE];
    size_t stem_length;
    uint32_t maps_copies;
    size_t range_count;
    struct range ranges[MAX_RANGES];
} *state;

static char folder[PATH_SIZE - 64];

static size_t append(char *text, size_t length, size_t room, const char *more) {
    while (*more && length + 1 < room)
        text[length++] = *more++;
    text[length] = 0;
    return length;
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
    state->owner = getpid();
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
        report = next.mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    syscall(SYS_close, file);
    if (report == MAP_FAILED)
        return;
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", report->program, PATH_SIZE - 1);
    report->site_count = report->frame_count = 1;
    state->report = report;
}

/* Saves /proc/self/maps, from which addresses get their names later, and notes where code is. */
static void copy_maps(void) {
    static char text[4096];
    int maps = open_file("/proc/self/maps", O_RDONLY);
    int copy = open_own(".maps", O_WRONLY | O_APPEND);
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

/* The same, for an address whose library may have been loaded since the last look. */
static struct range *find_code(uintptr_t address) {
    if (!code_at(address) && state->range_count < MAX_RANGES)
        copy_maps();
    return code_at(address);
}

static uint32_t frame_of(uint32_t caller, uintptr_t address) {
    struct report *report = state->report;
    size_t hash = scatter(address + ((uint64_t)caller << 24));
    uint32_t *bucket = &report->frame_buckets[hash % BUCKETS];
    for (uint32_t at = *bucket; at; at = report->frames[at].next) {
        struct frame *frame = &report->frames[at];
        if (frame->address == address && frame->caller == caller && frame->unloads == unloads)
            return at;
    }
    find_code(address);
    report->frames[report->frame_count] =
        (struct frame){address, caller, state->maps_copies - 1, *bucket, unloads};
    return *bucket = report->frame_count++;
}

static uint32_t site_of(struct stack *stack) {
    struct report *report = state->report;
    uint64_t key = unloads;
    for (int depth = 0; depth < stack->depth; depth++) {
        key = (key ^ stack->frames[depth]) * 0x9E3779B97F4A7C15u;
        key ^= key >> 32;
    }
    uint32_t *bucket = &report->site_buckets[key % BUCKETS];
    for (uint32_t at = *bucket; at; at = report->sites[at].next)
        if (report->sites[at].key == key)
            return at;
    int crowded = report->site_count > MAX_SITES / 4 * 3;
    crowded |= report->frame_count > MAX_FRAMES / 4 * 3;
    if (crowded && stack->depth > SHORT_DEPTH) {
        report->flags |= SHORTENED;
        stack->depth = SHORT_DEPTH;
        return site_of(stack);
    }
    if (report->site_count == MAX_SITES || report->frame_count + stack->depth > MAX_FRAMES)
        return 0;
    uint32_t frame = 0;
    for (int depth = stack->depth; depth--;)
        frame = frame_of(frame, stack->frames[depth]);
    report->sites[report->site_count] = (struct site){.key = key, .frame = frame, .next = *bucket};
    return *bucket = report->site_count++;
}

/* A site learns of a new peak only when it next changes, so a peak costs no pass over them all. */
static void add_live(uint32_t index, int64_t size) {
    struct report *report = state->report;
    struct site *site = &report->sites[index];
    if (site->peak != report->peaks)
        site->at_peak = site->live, site->peak = report->peaks;
    site->live += size;
    report->live += size;
    if (report->live > report->highest)
        report->highest = report->live, report->peaks++;
}
