// AArch64 functions with unusual unwind tables, or with none. They are never run. A test makes up
// their stacks, and refers to the labels.

.macro function name
    .type \name, %function
\name:
.endm

.macro finish name
    .size \name, . - \name
.endm

.macro frame_record size
    stp x29, x30, [sp, #-\size]!
    .cfi_def_cfa_offset \size
    .cfi_offset x29, -\size
    .cfi_offset x30, 8 - \size
    mov x29, sp
.endm

    .text
    .global _start
function _start
    .cfi_startproc
    .cfi_undefined x30
    bl outer
to_start:
    .cfi_endproc
finish _start

function outer
    .cfi_startproc
    // These say that the return address is signed, in the forms of Armv8.3 and of Armv9.5.
    .cfi_escape 0x2d, 0x2c
    frame_record 48
    bl interpreter
to_outer:
    nop
not_after_a_call:
    .cfi_endproc
finish outer

// Like the interpreter of Android's runtime, it has its frame's address in memory below X25, and
// the address of the bytecode in X22.
function interpreter
    .cfi_startproc
    .cfi_escape 0x0f, 5, 0x70 + 25, 0x78, 0x06, 0x23, 32
    .cfi_escape 0x16, 0, 8, 0x0c, 'D', 'E', 'X', '1', 0x13, 0x70 + 22, 0
    .cfi_offset x30, -8
    bl stub
to_interpreter:
    .cfi_endproc
finish interpreter

// Like that runtime's stubs, it has its frame's address in X28. It has also overwritten X25.
function stub
    .cfi_startproc
    .cfi_def_cfa x28, 16
    .cfi_offset x25, -16
    .cfi_offset x30, -8
    nop
in_stub:
    nop
    .cfi_endproc
finish stub

function bare
    stp x29, x30, [sp, #-32]!
    mov x29, sp
    nop
in_bare:
    bl bare_leaf
to_bare:
    nop
finish bare

function bare_leaf
    nop
in_bare_leaf:
    nop
    ret
finish bare_leaf

// Its table claims that the link register is still valid after a call.
function unannotated
    .cfi_startproc
    bl stub
to_unannotated:
    nop
    .cfi_endproc
finish unannotated
