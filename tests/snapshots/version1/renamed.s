# What today's rules name or class differently from version 1. GROWTH adds to `table`.
.text
.globl run, table
.type run, @function
run:
    lea .Ltable(%rip), %rdi
    call outside@PLT
    jmp beyond@PLT
.size run, . - run
.type table, @object
table:
.Ltable:
    .fill 4000 + GROWTH, 1, 1
.size table, . - table

.section .rodata
.globl unsized
unsized:
    .fill 100000, 1, 0x81

.section .nv_fatbin, "a"
.long 0xba55ed50, 0x100001
.quad 64 + 40
.long 1, 64
.quad 40, 0
.long 0, 90
.fill 32
.ascii ".visible .entry kernel()\n{\nret;\n}\n\0\0\0\0\0\0"
