/* Part of probe.c: the call stack of the running thread.

   The compiler's unwinder interprets a function's unwind record anew for every frame, which
   takes a microsecond. On x86-64 the usual records are interpreted once, into a rule that is
   kept for each return address. A stack with any other record is left to the compiler's. */
#include <link.h>
#include <unwind.h>

enum { MAX_DEPTH = 256 };

struct stack {
    int depth, limit;
    uintptr_t frames[MAX_DEPTH]; /* Return addresses, the innermost first. */
};

/* Counts dlclose calls: the next library may be loaded at the same addresses. */
static uint64_t unloads;

static size_t scatter(uint64_t key) { return (size_t)(key * 0x9E3779B97F4A7C15u >> 29); }

/* False once it is full. The frames below the known caller are the probe's own. */
static int push(struct stack *stack, uintptr_t address) {
    if (address && (stack->depth || address == stack->frames[0]))
        stack->frames[stack->depth++] = address;
    return stack->depth < stack->limit;
}

static _Unwind_Reason_Code push_context(struct _Unwind_Context *context, void *stack) {
    return push(stack, _Unwind_GetIP(context)) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

#ifdef __x86_64__
/* rbx, rbp and r12 to r15, which a call preserves, then the stack pointer. */
enum { PRESERVED = 6, STACK_POINTER = PRESERVED, RULE_SLOTS = 1 << 15, DWARF_RETURN = 16 };
static const unsigned DWARF_NUMBERS[] = {3, 6, 12, 13, 14, 15, 7};

enum outcome { ORDINARY, OUTERMOST, UNUSUAL };

/* The caller's stack pointer is `base` plus `offset`, and the return address lies below it. */
union rule {
    uint64_t bits;
    struct {
        uint64_t offset : 22, base : 3, outcome : 2;
        uint64_t calls_initializer : 1;
        uint64_t saved : 36; /* Six bits a register: how many words below, or 0 if untouched. */
    };
};

struct bases {
    void *text, *data, *function;
};
const uint8_t *find_record(uintptr_t address, struct bases *) __asm__("_Unwind_Find_FDE");

static uint64_t leb128(const uint8_t **at) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (uint64_t)(**at & 0x7F) << shift;
        if (!(*(*at)++ & 0x80))
            return value;
    }
}

static uint32_t little_endian(const uint8_t **at, int size) {
    uint32_t value = 0;
    for (int shift = 0; shift < 8 * size; shift += 8)
        value |= (uint32_t) * (*at)++ << shift;
    return value;
}

static int pointer_size(uint8_t encoding) { return encoding & 7 ? 1 << ((encoding & 7) - 1) : 8; }

static unsigned register_of(uint64_t number) {
    unsigned index = 0;
    while (index <= STACK_POINTER && DWARF_NUMBERS[index] != number)
        index++;
    return index;
}

static void set_saved(union rule *rule, uint64_t number, uint64_t words) {
    unsigned index = register_of(number);
    if (words > 63 || (number == DWARF_RETURN && words != 1) || index == STACK_POINTER)
        rule->outcome = UNUSUAL;
    else if (index < PRESERVED)
        rule->saved = (rule->saved & ~(63ul << 6 * index)) | words << 6 * index;
}

/* Applies call frame instructions (DWARF 5, 6.4.2) as far as `distance` into the function. */
static union rule interpret(union rule rule, const uint8_t *at, const uint8_t *end, long distance) {
    enum { NOP, ADVANCE1 = 2, ADVANCE2, ADVANCE4, UNDEFINED = 7, REMEMBER = 10, RECALL, DEFINE };
    enum { DEFINE_BASE = 13, DEFINE_OFFSET, ARGUMENTS_SIZE = 0x2E };
    enum { ADVANCE = 0x40, SAVE = 0x80, RESTORE = 0xC0 };
    union rule remembered[8];
    int count = 0;
    while (at < end && distance >= 0 && rule.outcome == ORDINARY) {
        uint8_t code = *at++, operand = code & 0x3F;
        switch (code & 0xC0 ? code & 0xC0 : code) {
        case NOP: break;
        case ADVANCE: distance -= operand; break;
        case ADVANCE1:
        case ADVANCE2:
        case ADVANCE4: distance -= little_endian(&at, 1 << (code - ADVANCE1)); break;
        case SAVE: set_saved(&rule, operand, leb128(&at)); break;
        case RESTORE: set_saved(&rule, operand, 0); break;
        case UNDEFINED: rule.outcome = leb128(&at) == DWARF_RETURN ? OUTERMOST : UNUSUAL; break;
        case ARGUMENTS_SIZE: leb128(&at); break;
        case REMEMBER:
            if (count == 8)
                return (union rule){.outcome = UNUSUAL};
            remembered[count++] = rule;
            break;
        case RECALL: rule = count ? remembered[--count] : (union rule){.outcome = UNUSUAL}; break;
        case DEFINE:
        case DEFINE_BASE:
        case DEFINE_OFFSET: {
            uint64_t base = code == DEFINE_OFFSET ? rule.base : register_of(leb128(&at));
            uint64_t offset = code == DEFINE_BASE ? rule.offset : leb128(&at);
            rule.base = base, rule.offset = offset;
            rule.outcome = base > STACK_POINTER || offset != rule.offset ? UNUSUAL : ORDINARY;
            break;
        }
        default: rule.outcome = UNUSUAL;
        }
    }
    return rule;
}

/* An initialiser that ends in a jump leaves no frame. So the program's own are called from here,
   and for a library's, the loader's register still points at its entry in .init_array. */
typedef void initializer(int, char **, char **);
static initializer *volatile running_initializer;
static uintptr_t loader_start, loader_end;

__attribute__((noinline)) static void run_initializers(int count, char **words, char **variables) {
    const struct link_map *program = _r_debug.r_map;
    uintptr_t tags[DT_INIT_ARRAYSZ + 1] = {0};
    for (const ElfW(Dyn) *entry = program->l_ld; entry->d_tag; entry++)
        if (entry->d_tag <= DT_INIT_ARRAYSZ)
            tags[entry->d_tag] = entry->d_un.d_val;
    initializer **table = (initializer **)(program->l_addr + tags[DT_INIT_ARRAY]);
    for (long at = tags[DT_INIT] ? -1 : 0; at < (long)(tags[DT_INIT_ARRAYSZ] / sizeof *table); at++) {
        running_initializer = at < 0 ? (initializer *)(program->l_addr + tags[DT_INIT]) : table[at];
        running_initializer(count, words, variables);
    }
    running_initializer = NULL;
}

/* A program linked before glibc 2.34 passes a function of its own for that. */
EXPORT int __libc_start_main(void *main, int count, char **words, initializer *initialize,
                             void *finish, void *finish_loader, void *stack_end) {
    prepare();
    initialize = initialize ? initialize : run_initializers;
    return next.__libc_start_main(main, count, words, initialize, finish, finish_loader, stack_end);
}

/* For a `call *(%REGISTER)` that returns to this address, that register if it is preserved. */
static unsigned table_register(uintptr_t address) {
    const uint8_t *code = (const uint8_t *)address;
    unsigned number = code[-1] == 0x13 ? 3 : code[-3] == 0x41 ? code[-1] - 0x08 : 0;
    int found = code[-2] == 0xFF && (number == 3 || number == 14 || number == 15);
    return found ? register_of(number) : PRESERVED;
}

static int in_loader(uintptr_t address) { return loader_start < address && address < loader_end; }

static uintptr_t initializer_called(uintptr_t address, const uintptr_t *registers) {
    if (in_loader(address))
        return *(uintptr_t *)registers[table_register(address)];
    return (uintptr_t)running_initializer;
}

static union rule read_rule(uintptr_t address) {
    const union rule unusual = {.outcome = UNUSUAL};
    struct bases bases;
    const uint8_t *record = find_record(address - 1, &bases);
    if (!record)
        return (union rule){.outcome = OUTERMOST};
    uint32_t length = little_endian(&record, 4);
    const uint8_t *record_end = record + length, *common = record;
    if (length == UINT32_MAX)
        return unusual;
    common -= little_endian(&record, 4);
    length = little_endian(&common, 4);
    const uint8_t *common_end = common + length, *letter = common + 5;
    for (common = letter; *common++;) {}
    /* Code counted in bytes, the stack in words downwards, and the usual return column. */
    if (*letter++ != 'z' || little_endian(&common, 3) != (1 | 0x78 << 8 | DWARF_RETURN << 16))
        return unusual;
    length = leb128(&common);
    const uint8_t *instructions = common + length;
    uint8_t encoding = 0;
    for (; *letter; letter++) {
        if (*letter != 'R' && *letter != 'L' && *letter != 'P')
            return unusual;
        uint8_t own = *common++;
        common += *letter == 'P' ? pointer_size(own) : 0;
        encoding = *letter == 'R' ? own : encoding;
    }
    record += 2 * pointer_size(encoding);
    length = leb128(&record);
    union rule rule = interpret((union rule){0}, instructions, common_end, 0);
    rule = interpret(rule, record + length, record_end, address - 1 - (uintptr_t)bases.function);
    rule.calls_initializer = bases.function == (void *)run_initializers ||
                             (in_loader(address) && table_register(address) < PRESERVED);
    return rule;
}

static union rule rule_at(uintptr_t address) {
    /* No lock: an entry that two threads wrote at once fails its check. */
    static volatile struct {
        uint64_t check, rule;
    } rules[RULE_SLOTS];
    uint64_t key = address ^ unloads << 48, slot = scatter(address) % RULE_SLOTS;
    union rule rule = {rules[slot].rule};
    if ((rules[slot].check ^ rule.bits) != key) {
        rule = read_rule(address);
        rules[slot].rule = rule.bits, rules[slot].check = key ^ rule.bits;
    }
    return rule;
}

static int note_loader(struct dl_phdr_info *module, size_t size, void *unused) {
    for (int at = 0; at < module->dlpi_phnum; at++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[at];
        uintptr_t start = module->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && _r_debug.r_brk - start < segment->p_memsz)
            loader_start = start, loader_end = start + segment->p_memsz;
    }
    return 0;
}

static void prepare_stacks(void) { dl_iterate_phdr(note_loader, NULL); }

__attribute__((noinline)) static int unwind_by_rules(struct stack *stack) {
    uintptr_t registers[PRESERVED + 1], address;
    __asm__ volatile("mov %%rbx, (%1); mov %%rbp, 8(%1); mov %%r12, 16(%1); mov %%r13, 24(%1);"
                     "mov %%r14, 32(%1); mov %%r15, 40(%1); mov %%rsp, 48(%1); lea 0(%%rip), %0"
                     : "=a"(address)
                     : "c"(registers)
                     : "memory");
    while (address) {
        union rule rule = rule_at(address);
        if (rule.outcome == UNUSUAL)
            return 0;
        if (rule.calls_initializer && !push(stack, initializer_called(address, registers) + 1))
            break;
        if (!push(stack, address) || rule.outcome == OUTERMOST)
            break;
        uintptr_t *top = (uintptr_t *)(registers[rule.base] + rule.offset);
        uint64_t saved = rule.saved;
        for (int index = 0; saved; index++, saved >>= 6)
            if (saved & 63)
                registers[index] = *(top - (saved & 63));
        registers[STACK_POINTER] = (uintptr_t)top;
        address = top[-1];
    }
    return 1;
}
#else
static void prepare_stacks(void) {}
static int unwind_by_rules(struct stack *stack) { return 0; }
#endif

/* May take the loader's lock, so the probe's own must not be held. */
static void take_stack(struct stack *stack, uintptr_t caller, int limit) {
    stack->frames[0] = caller, stack->depth = 0, stack->limit = limit;
    if (limit > 1 && !unwind_by_rules(stack)) {
        stack->depth = 0;
        _Unwind_Backtrace(push_context, stack);
    }
    stack->depth += !stack->depth;
}
