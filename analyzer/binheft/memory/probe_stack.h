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

/* An initialiser that ends in a jump leaves no frame. But the loop that called it, in the loader
   or in __libc_start_main, still has a pointer into .init_array, which its code tells us. */
static uintptr_t loader_start, loader_end;
static void *start_main;

/* For the call that returns to this address, the entry of the table that it went through. With
   no registers, only whether that can be told. */
static uintptr_t table_entry(uintptr_t address, const uintptr_t *registers) {
    /* By number in an instruction: rbx, rbp and r12 to r15 are preserved. */
    static const int8_t index_of[] = {-1, -1, -1, 0, -1, 1, -1, -1, -1, -1, -1, -1, 2, 3, 4, 5};
    const uint8_t *code = (const uint8_t *)address;
    if (code[-2] != 0xFF || (code[-1] & 0xF8) != 0x10) /* call *(%POINTER) */
        return 0;
    int pointer = (code[-1] & 7) + 8 * (code[-3] == 0x41);
    if (index_of[pointer] >= 0)
        return registers ? registers[index_of[pointer]] : 1;
    /* mov %NEXT,%POINTER, for the next round. */
    int next = index_of[(code[2] >> 3 & 7) + 8 * (code[0] == 0x4C)];
    if ((code[0] | 4) != 0x4C || code[1] != 0x89 || (code[2] & 0xC7) != 0xC0 + pointer || next < 0)
        return 0;
    return registers ? registers[next] - sizeof(void *) : 1;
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
    if (bases.function == start_main || (loader_start < address && address < loader_end))
        rule.calls_initializer = table_entry(address, NULL);
    return rule;
}

/* No lock: an entry that two threads wrote at once fails its check. */
static volatile struct {
    uint64_t check, rule;
} *rules;
enum { RULE_BYTES = RULE_SLOTS * sizeof *rules };

static union rule rule_at(uintptr_t address) {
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

static int prepare_stacks(void) {
    dl_iterate_phdr(note_loader, NULL);
    start_main = dlsym(RTLD_NEXT, "__libc_start_main");
    return (rules = reserve(RULE_BYTES)) != NULL;
}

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
        if (rule.calls_initializer &&
            !push(stack, *(uintptr_t *)table_entry(address, registers) + 1))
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
enum { RULE_BYTES = 0 };
static int prepare_stacks(void) { return 1; }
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
